"""Who is calling. Read from the call stack, so that the model gets no hooks."""

from torch import nn

from vistx._compat import frames


def calling_layer() -> nn.Module | None:
    methods = (frame for frame in frames() if frame.f_code.co_varnames[:1] == ("self",))
    owners = (frame.f_locals.get("self") for frame in methods)
    return next((owner for owner in owners if isinstance(owner, nn.Module)), None)


def is_checkpointed() -> bool:
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame in frames())
