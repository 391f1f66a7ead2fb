"""What vistx asks of a device, against what torch's own table of kernels has for MPS."""

import re
from functools import cache
from importlib.resources import files

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vistx
from tests.ragged.oracle import SIZES, Calls, images_of
from tests.ragged.rules.test_rules import FUNCTIONS, LAYERS


@cache
def entries():
    """Return each operation's text in native_functions.yaml, which is slow to parse as YAML."""
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    blocks = re.sub("#.*", "", text).split("\n- func: ")[1:]
    return {block.partition("(")[0]: block for block in blocks}


def runs_on_mps(name):
    entry = entries().get(name, "")
    if re.search(r"\bMPS\b|Composite(Explicit|Implicit)Autograd(NonFunctional)?\b", entry):
        return True
    if delegate := re.search(r"structured_delegate: (\S+)", entry):
        return runs_on_mps(delegate[1])
    return not re.search(r"\bCPU\b", entry)


class Unsupported(TorchDispatchMode):
    """It collects the operations that MPS lacks, and those that make float64 on `device`."""

    def __init__(self, device):
        super().__init__()
        self.device = device
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = func.name().removeprefix("aten::")
        tensors = [x for x in tree_leaves(result) if torch.is_tensor(x)]
        dtypes = {x.dtype for x in tensors if x.device.type == self.device}
        if torch.float64 in dtypes or not runs_on_mps(name):
            self.names.add(name)
        return result


def unsupported(work, device):
    with torch.device(device), Unsupported(device) as mode:
        work()
    return mode.names


def backward(outputs):
    sums = [x.sum() for x in tree_leaves(outputs) if torch.is_tensor(x) and x.requires_grad]
    if sums:
        sum(sums).backward()


def test_the_table_and_the_dtype_are_read():
    x = torch.ones(4)
    assert unsupported(lambda: x.take(torch.tensor([0])), "cpu") == {"take"}
    assert unsupported(x.double, "cpu") == {"_to_copy"}
    assert unsupported(lambda: x.flip(0) + 1, "cpu") == set()


def test_no_rule_asks_for_more_than_the_model_does():
    models = {name: make() for name, make in LAYERS.items()}
    models |= {name: Calls(function) for name, function in FUNCTIONS.items()}
    del models["a value"]  # the meta device has none
    del models["cast"]  # it asks for float64 itself
    images = [image.to("meta") for image in images_of(SIZES, 4, torch.float32)]
    batch = vistx.pad_collate(images)
    batch.data.requires_grad_()
    found = {}
    for name, model in models.items():
        model.to("meta").eval()
        ours = unsupported(lambda: backward(vistx.exact(model)(batch)), "meta")  # noqa: B023
        if ours:
            ours -= unsupported(lambda: backward(model(batch.data[:1] * 1)), "meta")  # noqa: B023
        found |= dict.fromkeys(ours, name)
    assert found == {}


class Scaled(nn.Conv2d):
    def forward(self, x, scales):
        return (super().forward(x) * scales.mean()).mean()


@pytest.mark.parametrize(
    "work",
    [
        lambda images: vistx.find_leaks(vistx.FCN(), images),
        lambda images: vistx.find_leaks(Calls(lambda x: x.flatten(2).mT), images),
        lambda images: vistx.exact(Scaled(3, 2, 1))(images, torch.rand(2)),
    ],
)
def test_comparing_results_asks_for_nothing_more(work):
    images = vistx.pad_collate(images_of([(12, 14), (13, 12)], dtype=torch.float32))
    assert unsupported(lambda: work(images), "cpu") == set()
