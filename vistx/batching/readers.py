"""Who is drawing from a sampler, and what they know of the run.

Trainers keep their epoch and their sharding from a batch sampler, and each in its own way. All of
them call it, though, so it is read off the call stack.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from vistx._compat import LoaderProgress, batches_restored, callers, lightning_place
from vistx.errors import VistxError

_ASK_LENGTH_ONCE = "lightning fit", "lightning eval", "lightning predict", "transformers"


class Place(NamedTuple):
    epoch: int
    done: int = 0  # batches


class World(NamedTuple):
    ranks: int
    rank: int


@dataclass
class Reader:
    place: Place | None = None
    """Where a trainer wants this pass to start."""
    may_lag: bool = False
    """accelerate counts only the passes that its own loader makes from start to end."""
    shard: World | None = None
    """accelerate asks for the batches of all ranks, and keeps every n-th."""
    skips: int | None = None
    """How many batches accelerate passes over by itself, to resume."""
    asks_length_once: bool = False
    keeps_state: bool = False
    """torchdata saves the sampler's state with each batch that it draws."""
    has_lost_epoch: bool = False
    """It resumes from a state that holds the step and not the epoch."""
    gathers_tensors: bool = False
    """It needs every rank's batch of a step to have one length."""
    loader: LoaderProgress | None = None
    overfits: bool = False
    """Lightning's `overfit_batches` wants the same batches in each epoch."""
    is_inspecting: bool = False
    """vistx itself lists this rank's batches, to check them."""


def find_reader(sampler: object) -> Reader:
    reader, found = Reader(), callers()
    if (shard := found.get("accelerate shard")) is not None:
        reader.shard = World(shard.num_processes, shard.process_index)
    if (skipper := found.get("accelerate skipper")) is not None:
        reader.skips = skipper.skip_batches
    if "accelerate dispatcher" in found and found["accelerate dispatcher"].state.num_processes > 1:
        raise VistxError(
            "batches of different sizes cannot be joined and dispatched from one process; write "
            "Accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches=False))"
        )
    prepared: Any = found.get("accelerate loader")
    if hasattr(prepared, "iteration"):  # not yet while it is being made
        reader.place, reader.may_lag = Place(prepared.iteration), "transformers" not in found
    if "lightning pass" in found and "lightning fit" in found and "lightning eval" not in found:
        reader.place = Place(*lightning_place(found["lightning fit"]))
    reader.overfits = (
        "lightning fit" in found and found["lightning fit"].trainer.overfit_batches > 0
    )
    reader.is_inspecting = "vistx check" in found
    reader.asks_length_once = not found.keys().isdisjoint(_ASK_LENGTH_ONCE)
    reader.gathers_tensors = "transformers eval" in found
    if "torchdata" in found and shard is not None:  # which hides the sampler's state from it
        reader.has_lost_epoch = bool(restored := batches_restored(found["torchdata"]))
        reader.skips = restored or reader.skips
    reader.keeps_state = "torchdata" in found and shard is None
    if "loader" in found:
        reader.loader = LoaderProgress.of(found["loader"], prepared, (sampler, shard, skipper))
    return reader
