"""Count what a GPU would be asked to do, on the meta device, where reading a value back fails."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_FREE = {aten._unsafe_view, aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided}


class Launches(TorchDispatchMode):
    """This mode records the kernels, the copies to the device and the shapes that are convolved."""

    def __init__(self):
        super().__init__()
        self.kernels = []
        self.copies = 0
        self.convolved = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if (
            func.is_view
            or func.overloadpacket in _FREE
            or not any(map(_is_meta, tree_leaves(result)))
        ):
            return result
        if func is aten._to_copy.default and not args[0].is_meta:
            self.copies += 1
        else:
            self.kernels.append(func)
        if func is aten.convolution.default:
            self.convolved.append(tuple(args[0].shape))
        return result


def _is_meta(value):
    return torch.is_tensor(value) and value.is_meta
