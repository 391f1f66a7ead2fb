"""Checks of the results together: whether they stack, and whether the model takes them."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import PIL.Image
from torch.nn import functional as F
from torch.utils import data

from vistx.batching.padded import PaddedBatch
from vistx.checks import edits
from vistx.checks.collating import pads
from vistx.checks.finding import Edit, Mistake
from vistx.data.sample import Sample
from vistx.errors import VistxError, counted, dims
from vistx.models.leaks import find_leak
from vistx.models.needs import Needs
from vistx.models.runner import Runner
from vistx.models.shapes import ShapeProbe
from vistx.tracing.tracer import Tracer

# Each may be a real run. A model that takes the smallest few hardly fails on larger ones.
_TRIED_SIZES = 8


class Results(NamedTuple):
    """Of the images that got through the pipeline."""

    indices: np.ndarray
    channels: np.ndarray
    sizes: np.ndarray  # (N, 2)
    tracer: Tracer

    def sample(self, place: int) -> Sample | None:
        return self.tracer.trace(int(self.indices[place])).stages[-1].sample


Loader = data.DataLoader[object] | None
Found = Iterator[tuple[Mistake, np.ndarray]]
"""Each with the indices of its images."""


def mixed_channels(results: Results) -> Found:
    usual = int(np.bincount(results.channels).argmax())
    if (is_odd := results.channels != usual).any():
        odd = results.channels[is_odd][0]
        what = f"Most results have {counted(usual, 'channel')}, but some have {odd}, "
        what += "so a batch cannot be stacked."
        fix = "Convert every image to one mode as it is loaded, as vistx.read_image does."
        yield Mistake("channel-mismatch", None, what, fix), results.indices[is_odd]


def sizes_differ(results: Results, loader: Loader) -> Found:
    counts = Counter(map(tuple, results.sizes.tolist()))
    if len(counts) == 1:
        return
    (usual, _), (other, _) = counts.most_common(2)
    what = f"The results have {len(counts):,} different sizes, such as {dims(usual)} and "
    is_stacked = loader is not None and loader.collate_fn is data.default_collate
    is_fatal = is_stacked and _mixes_sizes(loader, results)
    what += dims(other) + (", which your DataLoader cannot stack." if is_fatal else ".")
    fix = "Batch them with collate_fn=vistx.pad_collate and run vistx.exact(model), or end the "
    fix += "pipeline with a step of one size, such as Letterbox."
    if loader is not None and not is_fatal:
        fix = "Your DataLoader takes that. vistx plan tells how much of its batches is padding."
    mistake = Mistake("sizes-differ", None, what, fix, severity="error" if is_fatal else None)
    yield mistake, results.indices[(results.sizes != usual).any(1)]


def uncollated(results: Results, loader: Loader) -> Found:
    is_stacked = loader is not None and loader.collate_fn is data.default_collate
    if is_stacked and (first := results.sample(0)) and isinstance(first.image, PIL.Image.Image):
        what = "The result is a PIL image, which your DataLoader cannot stack."
        fix, edit = "End with ToTensor.", edits.insert("v2.ToTensor")
        yield Mistake("step-failed", None, what, fix, edit), results.indices


def _mixes_sizes(loader: Loader, results: Results) -> bool:
    """Whether images of different sizes can meet in a batch."""
    if loader is None or loader.batch_sampler is None:
        return loader is None
    is_plain = type(loader.batch_sampler) is data.BatchSampler
    size = dict(zip(results.indices.tolist(), map(tuple, results.sizes.tolist()), strict=True))
    if not (batches := results.tracer.items.batches(results.tracer.seed)):
        return False
    if is_plain and (loader.batch_size or 1) > 1:  # in another epoch, any two may meet
        is_whole = type(loader.sampler) in (data.SequentialSampler, data.RandomSampler)
        batches = [list(size if is_whole else chain.from_iterable(batches))]
    return any(len({size[i] for i in batch if i in size}) > 1 for batch in batches)


def model_fit(results: Results, runner: Runner) -> Found:
    probe = runner.probe
    if not probe.has_run:
        return
    if (is_odd := ~_has_channels_for(probe, results)).any():
        what = f"{probe.name} takes {counted(probe.channels, 'channel')}, but the "
        what += f"result has {results.channels[is_odd][0]}."
        edit = edits.insert("v2.Grayscale", num_output_channels=probe.channels)
        is_grey = {probe.channels, *results.channels.tolist()} <= {1, 3}
        fix = "Change the channels of the images, or of the model's first layer."
        mistake = Mistake("channel-mismatch", None, what, fix, edit if is_grey else None)
        yield mistake, results.indices[is_odd]

    if needs := probe.needs:
        yield from _wrong_sizes(results, probe, needs)


def _has_channels_for(probe: ShapeProbe, results: Results) -> np.ndarray:
    taken = [count for count in np.unique(results.channels).tolist() if probe.takes_channels(count)]
    return np.isin(results.channels, taken)


def _wrong_sizes(results: Results, probe: ShapeProbe, needs: Needs) -> Found:
    takes = cache(partial(_takes_size, probe))

    # Beyond the least, a side matters only by its remainder, so few sizes need trying.
    alike = results.sizes.copy()
    for own, sides in zip(alike.T, needs[:2], strict=True):
        beyond = np.maximum(own - (sides.most or sides.least), 0)
        own -= beyond - (np.minimum(beyond, 64) if sides.most else beyond % sides.multiple)
    is_failing = ~needs.takes(results.sizes)
    tried = (
        results.sizes if needs.is_bounded and len(np.unique(results.sizes, axis=0)) < 64 else alike
    )
    is_failing[is_failing] = [not takes(tuple(size)) for size in tried[is_failing].tolist()]

    is_small = (results.sizes < needs.least).any(1)
    least = needs.least[0] if len(set(needs.least)) == 1 else needs.least
    for code, chosen in (("too-small", is_small), ("size-multiple", ~is_small)):
        if (chosen := chosen & is_failing).any():
            if needs.height.most and needs.width.most:
                step, key, value = "Letterbox", "size", least
            elif code == "too-small":
                step, key, value = "PadToSize", "size", least
            else:
                step, key, value = "PadToMultiple", "multiple", needs.multiple
            what = (
                f"{probe.name} takes {needs}, but the result is {dims(results.sizes[chosen][0])}."
            )
            fix = f"End the pipeline with vistx.transforms.{step}({value})."
            edit: Edit | None = edits.insert(f"vistx.{step}", **{key: value}, fill="border")
            if bool(needs.height.most) != bool(needs.width.most):
                fix, edit = "Resize each image to fit that, and keep its aspect ratio.", None
            yield Mistake(code, None, what, fix, edit), results.indices[chosen]


def _has_size_for(probe: ShapeProbe, results: Results) -> np.ndarray:
    """Return which results the model takes. With no rule for that, a few sizes are tried."""
    if probe.needs:
        return probe.needs.takes(results.sizes)
    sizes = sorted(set(map(tuple, results.sizes.tolist())), key=math.prod)
    tried = sizes[:_TRIED_SIZES]
    taken = {size for size in tried if _takes_size(probe, size)}
    if len(taken) == len(tried):
        return np.ones(len(results.sizes), bool)
    return np.array([tuple(size) in taken for size in results.sizes.tolist()])


def _takes_size(probe: ShapeProbe, size: tuple[int, ...]) -> bool:
    try:
        probe.shapes(size)
    except VistxError:
        return False
    return True


def padding_leak(results: Results, runner: Runner, loader: Loader) -> Found:
    """Tried on the smallest result that the model takes, padded as to the next larger ones."""
    is_padded = (results.sizes < results.sizes.max(0)).any(1)
    if runner.is_exact or not is_padded.any() or not _mixes_sizes(loader, results):
        return
    if loader is not None and not pads(results.tracer):
        return
    probe = runner.probe
    multiple = probe.needs.multiple if probe.needs else 1
    is_taken = _has_size_for(probe, results) & _has_channels_for(probe, results)
    places = np.flatnonzero(is_padded & is_taken)
    if not len(places):
        return
    place = places[results.sizes[places].prod(1).argmin()]
    size = results.sizes[place]
    padded = np.minimum(results.sizes.max(0), size + max(64, multiple))
    padded += -padded % multiple
    if not (sample := results.sample(place)):
        return
    with suppress(VistxError):  # a model that cannot run shows no leak
        runner.shapes(sample)
        runner.check_memory(runner.probe.shapes(tuple(padded.tolist())))
        image = F.pad(runner.as_input(sample), (0, padded[1] - size[1], 0, padded[0] - size[0]))
        with runner.on("cpu") as model:
            leak = find_leak(model, PaddedBatch(image[None], [tuple(size.tolist())]), 0)
        if leak.layer and not np.allclose(leak.alone.float(), leak.padded.float(), 1e-4, 1e-6):
            what = f"Padding changes the output of {runner.probe.name}, from its layer "
            what += f"{leak.layer[1]} on, so an image's output depends on the others in its batch."
            fix = "Wrap the model in vistx.exact, which runs a batch as if each image were alone."
            yield Mistake("padding-leak", None, what, fix), results.indices[places]
