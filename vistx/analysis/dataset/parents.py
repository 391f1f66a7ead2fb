"""Decide which images a new one was made of.

The watcher only knows which images a statement has read. `sample["image"] / 255` reads a dict that
also holds the label mask, and `canvas[:h, :w] = tile` reads two images that both count. The values
tell these apart.
"""

from dataclasses import dataclass

import numpy as np

from vistx.analysis.pixels.matching import match
from vistx.analysis.pixels.searching import find_within
from vistx.analysis.roles.label_masks import is_label_mask
from vistx.capture.dataset.history import ImageSnapshot
from vistx.data.outputs.targets import as_numbers
from vistx.records.layout import guess_axes
from vistx.records.sample import Sample

# A blend is fitted on a grid of about so many pixels a side.
_GRID_SIDE = 24
# An image is part of a blend if it explains all but this share of what the first leaves open.
_MAX_UNEXPLAINED = 0.1
# Below this share of a plane's variance, what is left open is rounding.
_MIN_OPEN_VARIANCE = 1e-4
# An image was pasted in if it has this share of the changed pixels.
_MIN_PASTED_SHARE = 0.9
# Of an image's range, for the cast of a blend to whole numbers.
_ROUNDING = 0.005
# So many pixels in a row do not agree by chance.
_RUN_LENGTH = 12
# A tile that is pasted in part still shows a corner or its middle.
_RUN_PLACES = ((0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1), (0.25, 0.25), (0.75, 0.75))


@dataclass(frozen=True)
class Parents:
    """The images that one was made of. Its trace goes on through the main one."""

    main: ImageSnapshot
    others: tuple[ImageSnapshot, ...] = ()


class Genealogy:
    """The parents of the snapshots of one run, each worked out once."""

    def __init__(self) -> None:
        self._parents: dict[ImageSnapshot, Parents] = {}

    def ancestry(self, snapshot: ImageSnapshot) -> list[ImageSnapshot]:
        """Return the line of main parents, from the image that was read to this one."""
        line = [snapshot]
        while line[-1].sources:
            line.append(self.parents(line[-1]).main)
        return line[::-1]

    def root(self, snapshot: ImageSnapshot) -> ImageSnapshot:
        while snapshot.sources:
            snapshot = self.parents(snapshot).main
        return snapshot

    def parents(self, snapshot: ImageSnapshot) -> Parents:
        if len(snapshot.sources) == 1:
            return Parents(snapshot.sources[0])
        if snapshot not in self._parents:
            # Its forebears first, and from the oldest on, so that no recursion is deep.
            for each in sorted(self._undecided(snapshot), key=lambda each: each.order):
                self._parents[each] = self._decide(each)
        return self._parents[snapshot]

    def _undecided(self, snapshot: ImageSnapshot) -> list[ImageSnapshot]:
        seen = {snapshot}
        waiting = [snapshot]
        while waiting:
            for source in waiting.pop().sources:
                if source not in seen and source not in self._parents:
                    seen.add(source)
                    waiting.append(source)
        return [each for each in seen if len(each.sources) > 1]

    def _decide(self, snapshot: ImageSnapshot) -> Parents:
        sources = list(dict.fromkeys(snapshot.sources))
        if snapshot.uses_all_sources:
            return Parents(sources[0], tuple(sources[1:]))
        # A blank canvas has nothing to hand on.
        sources = [each for each in sources if each.sources or _is_data(each)] or sources
        if len(sources) == 1:
            return Parents(sources[0])
        made = bare(snapshot)
        likeliest = max(sources, key=lambda source: _likeness(source, made))
        if _is_made_of_one(snapshot, likeliest):
            return Parents(likeliest)

        # A canvas or noise that the item has made is no image of its own.
        pictures = [each for each in sources if _is_data(self.root(each))]
        if len(pictures) < 2 or likeliest not in pictures:
            return Parents(likeliest)
        overwritten = [each for each in pictures if each.value is snapshot.value]
        first = overwritten[0] if overwritten else likeliest
        others = []
        for each in pictures:
            # The channels or the blurred copy of one picture do not make it two.
            is_another = self.root(each) is not self.root(first)
            images = made, bare(each), bare(first)
            if is_another and (_has_gone_into(*images) or _are_merged_masks(*images)):
                others.append(each)
        if not others:
            return Parents(likeliest)
        # The file that was read first is most often the item's own.
        main, *rest = sorted([first, *others], key=lambda each: self.root(each).order)
        return Parents(main, tuple(rest))


def bare(snapshot: ImageSnapshot) -> Sample:
    """Return the snapshot's image as a sample of which nothing more is known."""
    return Sample(snapshot.image, guess_axes(snapshot.image))


def _is_data(root: ImageSnapshot) -> bool:
    return root.is_from_a_reader or root.file is not None or root.may_be_held


def _likeness(source: ImageSnapshot, made: Sample) -> tuple[bool, ...]:
    old = bare(source)
    relation = match(old, made, full_trace=False)
    is_same = relation is not None and relation.is_same
    has_file = source.file is not None
    return (
        is_same,
        relation is not None,
        has_file,
        old.channels == made.channels,
        old.size == made.size,
    )


def _is_made_of_one(snapshot: ImageSnapshot, source: ImageSnapshot) -> bool:
    """Return whether one source accounts for all of the new image, as after a crop or a flip."""
    old = bare(source)
    new = bare(snapshot)
    if np.prod(new.shape) > np.prod(old.shape):
        return False
    relation = match(old, new, full_trace=False)
    if relation is None:
        return False
    is_overwritten = any(each.value is snapshot.value for each in snapshot.sources)
    if is_overwritten and old.shape == new.shape and is_label_mask("mask", new):
        return _is_renumbered(new, old)  # two label masks are alike in most of their pixels
    if relation.is_same:
        return True
    # Few pixels were compared, which may miss a patch, or the part of a blend that is not flat.
    is_in_place = relation.source_map is not None and relation.source_map.is_identity
    return source.value is not snapshot.value and not is_in_place


def _has_gone_into(made: Sample, candidate: Sample, first: Sample) -> bool:
    """Return whether `made` holds pixels of `candidate` that `first` does not account for."""
    result, added, base = (_all_planes(each) for each in (made, candidate, first))
    if len(added) != len(base) and len(result) <= len(base):
        return False  # such as a label mask that was used to cut the image out
    if candidate.size == made.size == first.size:
        return any(test(result, added, base) for test in (_is_stacked, _is_blended, _is_matted))
    if _is_pasted(result[0], added[0], base[0]) or _holds_the_change(result, added, base):
        return True
    # Flat areas, which two images may share, can hide one that is there as a whole.
    is_larger = result.shape != base.shape and len(added) == len(result)
    return is_larger and find_within(added, result) is not None


def _are_merged_masks(made: Sample, candidate: Sample, first: Sample) -> bool:
    """Return whether a label mask has regions that neither of two others accounts for alone.

    Code often gives a mask other ids as it puts it in, so its values are not found in the result.
    """
    masks = (made, candidate, first)
    if made.size not in (candidate.size, first.size) or any(x.channels > 1 for x in masks):
        return False
    if not all(is_label_mask("mask", each) for each in masks):
        return False
    return not (_is_renumbered(made, candidate) or _is_renumbered(made, first))


def _is_renumbered(new: Sample, old: Sample) -> bool:
    """Return whether each class of a label mask has become one class of another."""
    if new.size != old.size:
        return False
    _, examples, classes = np.unique(old.values().ravel(), return_index=True, return_inverse=True)
    new_ids = new.values().ravel()
    return np.array_equal(new_ids[examples][classes], new_ids)


def _all_planes(sample: Sample) -> np.ndarray:
    """Return (N, H, W): each channel of each frame."""
    if len(sample.axes) < 4:
        return sample.values()
    frames = as_numbers(sample.image)
    assert frames is not None
    places = [sample.axes.index(axis) for axis in "HW"]
    return np.moveaxis(frames, places, [-2, -1]).reshape(-1, *sample.size)


def _is_stacked(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether the added image is there as it was: as more planes, or as a patch."""
    if len(result) > len(base):
        rows = result[:, result.shape[1] // 2] == added[0, added.shape[1] // 2]
        return any(np.array_equal(plane, added[0]) for plane in result[rows.all(axis=1)])
    is_changed = result[0] != base[0]
    if not is_changed.any():
        return False
    return bool((result[0] == added[0])[is_changed].mean() >= _MIN_PASTED_SHARE)


def _is_matted(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether each pixel that has changed lies between the two, as through a soft matte."""
    if not result.shape == added.shape == base.shape or len(result) < 3:
        return False
    stride = max(1, min(result.shape[1:]) // _GRID_SIDE)
    new, other, old = (x[:, ::stride, ::stride].astype(float) for x in (result, added, base))
    slack = _ROUNDING * np.ptp(old)
    is_changed = (np.abs(new - old) > slack).any(axis=0)
    is_between = (new >= np.minimum(old, other) - slack) & (new <= np.maximum(old, other) + slack)
    return is_changed.sum() >= _GRID_SIDE and bool(is_between[:, is_changed].all())


def _is_blended(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether some plane is a weighted sum in which the added image has a part."""
    stride = max(1, min(result.shape[1:]) // _GRID_SIDE)

    def table(values: np.ndarray) -> np.ndarray:
        columns = values[:, ::stride, ::stride].reshape(len(values), -1).T.astype(float)
        columns = np.nan_to_num(columns, posinf=0, neginf=0)
        return columns - columns.mean(axis=0)

    wanted = table(result)

    def unexplained(inputs: np.ndarray) -> np.ndarray:
        weights = np.linalg.lstsq(inputs, wanted, rcond=None)[0]
        return (wanted - inputs @ weights).var(axis=0)

    alone = unexplained(table(base))
    together = unexplained(np.hstack([table(base), table(added)]))
    is_open = alone > _MIN_OPEN_VARIANCE * wanted.var(axis=0)
    return bool((is_open & (together < _MAX_UNEXPLAINED * alone)).any())


def _is_pasted(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether some run of the added plane's pixels is in the result, and not in the base."""
    in_result = result.tobytes()
    in_base = base.astype(result.dtype).tobytes()
    height, width = added.shape
    for down, across in _RUN_PLACES:
        row = round(down * (height - 1))
        start = round(across * max(0, width - _RUN_LENGTH))
        run = added[row, start : start + _RUN_LENGTH].astype(result.dtype).tobytes()
        if run in in_result and run not in in_base:
            return True
    return False


def _holds_the_change(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether all that has changed on a canvas is a part of the added image.

    This finds a tile of a label mask, whose runs of pixels are on the canvas already.
    """
    if result.shape != base.shape or len(added) != len(result):
        return False
    is_changed = (result != base).any(0)
    rows = np.flatnonzero(is_changed.any(1))
    columns = np.flatnonzero(is_changed.any(0))
    if not len(rows):
        return False
    change = result[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return find_within(change, added) is not None
