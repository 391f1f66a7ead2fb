"""Who is calling. Read from the call stack, so that the model gets no hooks."""

from torch import nn

from vistx._compat import frames, owner_of


def calling_layer() -> nn.Module | None:
    return next((owner for owner in map(owner_of, frames()) if isinstance(owner, nn.Module)), None)


def is_checkpointed() -> bool:
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame in frames())
