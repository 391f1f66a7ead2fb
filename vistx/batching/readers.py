"""Find out what is reading batches from a sampler, and what it knows of the run.

A `Reader` describes whatever calls a sampler: a plain loop or a DataLoader, perhaps inside
torchdata, accelerate, Lightning or the Hugging Face Trainer. These trainers do not tell a batch
sampler their epoch or how they share batches among processes. But they are on the call stack
whenever they call the sampler, so `find_reader` reads those facts from there.

A *pass* is one iteration over the sampler, and a *rank* is one process of distributed training.
A sampler keeps the Reader of its last pass, and is pickled with it. So the names and the fields of
the three classes here must not change.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from vistx._compat import LoaderProgress, batches_restored, callers, lightning_place
from vistx.errors import VistxError

# These callers ask for len(loader) once, and expect that many batches in every epoch.
CALLERS_THAT_ASK_LENGTH_ONCE = (
    "lightning fit",
    "lightning eval",
    "lightning predict",
    "transformers",
)


class Place(NamedTuple):
    """A position in a training run: an epoch, and the batches done within it."""

    epoch: int
    batches_done: int = 0


class World(NamedTuple):
    """The number of processes that share the batches, and the rank of this one."""

    num_ranks: int
    rank: int


@dataclass
class Reader:
    """A description of the loaders and trainers that are calling a sampler.

    The defaults describe a plain loop over the sampler itself.

    Attributes:
        place: Where the trainer wants this pass to start, if it has a position of its own.
        may_lag: Whether the epoch in `place` may be behind the true one. accelerate counts only
            the passes that its own loader makes from start to end.
        shard: The processes of accelerate, if it shares the batches out itself. It asks the
            sampler for the batches of all ranks, and keeps every n-th.
        skips: The number of batches that the reader discards in order to resume. Even if it is 0,
            the sampler must yield the epoch from its start. None leaves resuming to the sampler.
        asks_length_once: Whether the trainer expects every epoch to be as long as the first.
        keeps_state: Whether torchdata saves the sampler's state with each batch that it draws.
            The sampler then need not correct for the batches that workers have fetched ahead.
        has_lost_epoch: Whether the reader resumes from a state that says how many batches are
            done, but not of which epoch.
        gathers_tensors: Whether the Trainer evaluates, and so joins the outputs of all ranks. Their
            batches must then have equally many images.
        loader: The DataLoader's live count of the batches that the loop has taken, if it is known.
        overfits: Whether Lightning's `overfit_batches` wants the same batches in each epoch.
        is_inspecting: Whether vistx itself is listing this rank's batches, to check them.
    """

    place: Place | None = None
    may_lag: bool = False
    shard: World | None = None
    skips: int | None = None
    asks_length_once: bool = False
    keeps_state: bool = False
    has_lost_epoch: bool = False
    gathers_tensors: bool = False
    loader: LoaderProgress | None = None
    overfits: bool = False
    is_inspecting: bool = False


def find_reader(sampler: object) -> Reader:
    """Return a description of the loaders and trainers that are on the call stack."""
    # The trainers' own objects, such as Lightning's _FitLoop under "lightning fit". The table
    # `_CALLERS` in `vistx._compat` has the class of each key.
    on_stack = callers()
    reader = Reader(
        asks_length_once=any(name in on_stack for name in CALLERS_THAT_ASK_LENGTH_ONCE),
        gathers_tensors="transformers eval" in on_stack,
        is_inspecting="vistx check" in on_stack,
    )
    # Where two of these set the same field, the later one takes precedence.
    _read_accelerate(reader, on_stack)
    _read_lightning(reader, on_stack)
    _read_torchdata(reader, on_stack)

    if "loader" in on_stack:
        # The DataLoader may draw from the sampler through one of accelerate's wrappers.
        samplers = (sampler, on_stack.get("accelerate shard"), on_stack.get("accelerate skipper"))
        prepared_loader = on_stack.get("accelerate loader")
        reader.loader = LoaderProgress.of(on_stack["loader"], prepared_loader, samplers)
    return reader


def _read_accelerate(reader: Reader, on_stack: Mapping[str, Any]) -> None:
    """Fill in how accelerate shares out and skips batches, and which epoch it has counted."""
    shard = on_stack.get("accelerate shard")
    if shard is not None:
        reader.shard = World(shard.num_processes, shard.process_index)

    skipper = on_stack.get("accelerate skipper")
    if skipper is not None:
        reader.skips = skipper.skip_batches

    dispatcher = on_stack.get("accelerate dispatcher")
    if dispatcher is not None and dispatcher.state.num_processes > 1:
        raise VistxError(
            "batches of different sizes cannot be joined and dispatched from one process; write "
            "Accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches=False))"
        )

    prepared_loader = on_stack.get("accelerate loader")
    # The loader has no `iteration` yet while it is being constructed.
    if prepared_loader is not None and hasattr(prepared_loader, "iteration"):
        reader.place = Place(epoch=prepared_loader.iteration)
        reader.may_lag = "transformers" not in on_stack  # the Trainer sets the loader's epoch


def _read_lightning(reader: Reader, on_stack: Mapping[str, Any]) -> None:
    """Fill in where Lightning's training pass starts, and whether it overfits on purpose."""
    if "lightning fit" not in on_stack:
        return
    fit_loop = on_stack["lightning fit"]
    is_starting_pass = "lightning pass" in on_stack  # its data fetcher calls iter() on the loader
    is_validating = "lightning eval" in on_stack
    if is_starting_pass and not is_validating:
        reader.place = Place(*lightning_place(fit_loop))
    reader.overfits = fit_loop.trainer.overfit_batches > 0


def _read_torchdata(reader: Reader, on_stack: Mapping[str, Any]) -> None:
    """Fill in how torchdata's StatefulDataLoader resumes."""
    if "torchdata" not in on_stack:
        return
    if reader.shard is None:
        reader.keeps_state = True
        return
    # accelerate's wrapper hides the sampler's state, so torchdata resumes by skipping batches.
    num_restored = batches_restored(on_stack["torchdata"])
    if num_restored:  # otherwise nothing is resumed
        reader.has_lost_epoch = True
        reader.skips = num_restored
