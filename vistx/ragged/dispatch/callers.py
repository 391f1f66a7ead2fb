"""Find the layer and the line of the user's model that call a torch operation.

`vistx.exact` uses them to name an operation in its messages, and to recognise the same operation
when it tries the model on noise. Both are read from the call stack, so that no hook has to be added
to the user's model.

Two more questions about the user's code are answered here: whether a call is inside a checkpoint,
and whether a hook is the user's own.
"""

from typing import NamedTuple

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vistx._compat import frames, owner_of
from vistx.ragged.dispatch.operations import Keywords, Operation, Positionals, name_of

# The module of the wrapper that `exact` returns. Frames beyond it are not the model's.
_WRAPPER_MODULE = "vistx.ragged.module"

# The forward hooks of these packages do not store activations, as a user's hook may.
_TRUSTED_HOOK_PACKAGES = ("torch", "transformers", "vistx")


class CallSite(NamedTuple):
    """An operation's name, with the line of the model's own code that calls it.

    A model that consists only of torch's layers has no such line, and `file` and `line` then keep
    their defaults.
    """

    operation: str
    file: str = ""
    line: int = 0


class VisitedSites(TorchFunctionMode):
    """A mode that collects the CallSite of each call that returns a tensor.

    The collected sites show which branches the model has taken.
    """

    def __init__(self, sites: set[CallSite]) -> None:
        super().__init__()
        self._sites = sites

    def __torch_function__(
        self, func: Operation, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self._sites.add(calling_site(func))
        return result


def calling_site(func: Operation) -> CallSite:
    """Return the site of an operation that is being called, by the nearest line outside torch."""
    for frame in frames():
        module = frame.f_globals.get("__name__") or ""
        if module == _WRAPPER_MODULE:
            break
        file = frame.f_code.co_filename
        # torch.fx generates its code anew, under another name, for each copy of a model.
        is_generated = file.startswith("<eval_with_key>")
        if not module.startswith(("torch.", "vistx.")) and not is_generated:
            return CallSite(name_of(func), file, frame.f_lineno)
    return CallSite(name_of(func))


def calling_layer() -> nn.Module | None:
    """Return the innermost layer that has a method running, which may be outside the model."""
    for frame in frames():
        owner = owner_of(frame)
        if isinstance(owner, nn.Module):
            return owner
    return None


def is_checkpointed() -> bool:
    """Return whether the caller runs inside `torch.utils.checkpoint`."""
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame in frames())


def is_user_hook(hook: object) -> bool:
    """Return whether a hook is the user's own.

    Such a hook may store activations, and would get a stand-in for the whole batch in their place.
    """
    function = getattr(hook, "func", hook)  # inside a functools.partial
    module = getattr(function, "__module__", None) or ""
    package = module.partition(".")[0]
    return package not in _TRUSTED_HOOK_PACKAGES
