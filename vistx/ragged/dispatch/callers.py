"""Who is calling. Read from the call stack, so that the model gets no hooks."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vistx._compat import frames, owner_of
from vistx.ragged.dispatch.operations import Operation, name_of


class Site(NamedTuple):
    """An operation, and the line of the model's own code that calls it, if it has such code."""

    operation: str
    file: str = ""
    line: int = 0


class VisitedSites(TorchFunctionMode):
    """A mode that adds the site of each new tensor to a set, which shows the model's branches."""

    def __init__(self, sites: set[Site]) -> None:
        super().__init__()
        self._sites = sites

    def __torch_function__(
        self, func: Operation, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self._sites.add(calling_site(func))
        return result


def calling_site(func: Operation) -> Site:
    """Return the site of an operation that is being called, by the nearest line outside torch."""
    for frame in frames():
        module = frame.f_globals.get("__name__") or ""
        if module == "vistx.ragged.module":
            break
        file = frame.f_code.co_filename
        is_generated = file.startswith("<eval_with_key>")  # by torch.fx, anew for each copy
        if not module.startswith(("torch.", "vistx.")) and not is_generated:
            return Site(name_of(func), file, frame.f_lineno)
    return Site(name_of(func))


def calling_layer() -> nn.Module | None:
    return next((owner for owner in map(owner_of, frames()) if isinstance(owner, nn.Module)), None)


def is_checkpointed() -> bool:
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame in frames())


def is_user_hook(hook: object) -> bool:
    """Return whether a hook may collect what it sees, as those of these libraries do not."""
    home = getattr(getattr(hook, "func", hook), "__module__", None) or ""
    return home.partition(".")[0] not in ("torch", "transformers", "vistx")
