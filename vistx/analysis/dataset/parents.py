"""Decide which images a new image was made from.

The watcher knows only which images a statement has read, and calls those its *sources*. The
*parents* are the sources that really went into the result, and the pixels tell which they are:

    statement                   sources         parents
    sample["image"] / 255       image, mask     image
    canvas[:h, :w] = tile       canvas, tile    both, or the tile alone if the canvas was blank
    0.7 * first + 0.3 * second  first, second   both

One parent is the *main* one. Going from main parent to main parent leads back to the *root*, which
is the image as it was read. That chain is the image's *ancestry*.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vistx.analysis.dataset.mixtures import are_merged_masks, has_gone_into, is_renumbered
from vistx.analysis.pixels.explanation import Explanation
from vistx.analysis.pixels.matching import match_values
from vistx.analysis.roles.label_masks import is_label_mask
from vistx.capture.dataset.history import ImageSnapshot, Snapshots
from vistx.records.layout import guess_axes
from vistx.records.sample import Sample


@dataclass(frozen=True)
class Parents:
    """The images that an image was made from.

    Attributes:
        main: The parent through which the image's trace goes on.
        others: The further parents, such as a mosaic's other tiles.
    """

    main: ImageSnapshot
    others: tuple[ImageSnapshot, ...] = ()


class Genealogy:
    """This works out the parents of one item's snapshots when they are asked for, each once."""

    def __init__(self) -> None:
        self._parents: dict[ImageSnapshot, Parents] = {}

    def ancestry(self, snapshot: ImageSnapshot) -> list[ImageSnapshot]:
        """Return the chain of main parents, from the image as it was read to this snapshot."""
        chain = [snapshot]
        while snapshot.sources:
            snapshot = self.parents(snapshot).main
            chain.append(snapshot)
        chain.reverse()
        return chain

    def root(self, snapshot: ImageSnapshot) -> ImageSnapshot:
        """Return the first snapshot of the ancestry: the image as it was read."""
        while snapshot.sources:
            snapshot = self.parents(snapshot).main
        return snapshot

    def parents(self, snapshot: ImageSnapshot) -> Parents:
        """Return the parents of a snapshot, which must have at least one source."""
        if len(snapshot.sources) == 1:
            return Parents(snapshot.sources[0])
        if snapshot not in self._parents:
            # A decision needs the roots of the sources. Oldest first, no recursion gets deep.
            undecided = self._find_undecided(snapshot)
            for ancestor in sorted(undecided, key=lambda ancestor: ancestor.order):
                self._parents[ancestor] = self._decide(ancestor)
        return self._parents[snapshot]

    def _find_undecided(self, snapshot: ImageSnapshot) -> list[ImageSnapshot]:
        """Return this snapshot, and all before it that have several sources and no parents yet."""
        seen = {snapshot}
        waiting = [snapshot]
        while waiting:
            for source in waiting.pop().sources:
                if source not in seen and source not in self._parents:
                    seen.add(source)
                    waiting.append(source)
        return [ancestor for ancestor in seen if len(ancestor.sources) > 1]

    def _decide(self, snapshot: ImageSnapshot) -> Parents:
        """Choose the parents of a snapshot among its several sources."""
        sources = list(dict.fromkeys(snapshot.sources))
        if snapshot.uses_all_sources:
            return Parents(sources[0], tuple(sources[1:]))

        # A blank canvas has nothing to pass on.
        non_blank = [source for source in sources if source.sources or _is_data(source)]
        if non_blank:
            sources = non_blank
        if len(sources) == 1:
            return Parents(sources[0])

        result = as_sample(snapshot)
        matches = {}
        for source in sources:
            matches[source] = match_values(as_sample(source), result, full_trace=False)
        likeliest = max(sources, key=lambda each: _measure_resemblance(each, result, matches[each]))
        if _is_made_from_alone(snapshot, likeliest, matches[likeliest]):
            return Parents(likeliest)

        # A canvas or noise that the item has made does not count as a further image.
        candidates = [source for source in sources if _is_data(self.root(source))]
        if len(candidates) < 2 or likeliest not in candidates:
            return Parents(likeliest)
        # If the statement wrote into an image, the others were added to that image.
        overwritten = [source for source in candidates if source.value is snapshot.value]
        base = overwritten[0] if overwritten else likeliest
        added = self._find_added(result, base, candidates)
        if not added:
            return Parents(likeliest)

        # The file that was read first is most often the item's own.
        main, *others = sorted([base, *added], key=lambda parent: self.root(parent).order)
        return Parents(main, tuple(others))

    def _find_added(
        self, result: Sample, base: ImageSnapshot, candidates: Snapshots
    ) -> list[ImageSnapshot]:
        """Return the candidates that have gone into the result besides `base`."""
        added = []
        for candidate in candidates:
            # The channels of an image, or a blurred copy of it, do not make it two images.
            if self.root(candidate) is self.root(base):
                continue
            samples = (result, as_sample(candidate), as_sample(base))
            if has_gone_into(*samples) or are_merged_masks(*samples):
                added.append(candidate)
        return added


def as_sample(snapshot: ImageSnapshot) -> Sample:
    """Return a snapshot's image as a sample with guessed axes, and nothing else known."""
    return Sample(snapshot.image, guess_axes(snapshot.image))


def _is_data(root: ImageSnapshot) -> bool:
    """Return whether an image without sources is the dataset's data, and not a canvas or noise."""
    return root.is_from_a_reader or root.file is not None or root.may_be_held


class _Resemblance(NamedTuple):
    """A sort key for how likely a source is to be the parent. Earlier fields count more."""

    has_same_values: bool
    is_matched: bool  # whether a crop, a flip, a change of colour or the like explains the result
    has_file: bool
    has_same_channels: bool
    has_same_size: bool


def _measure_resemblance(
    source: ImageSnapshot, result: Sample, explanation: Explanation | None
) -> _Resemblance:
    old = as_sample(source)
    return _Resemblance(
        has_same_values=explanation is not None and explanation.is_same,
        is_matched=explanation is not None,
        has_file=source.file is not None,
        has_same_channels=old.channels == result.channels,
        has_same_size=old.size == result.size,
    )


def _is_made_from_alone(
    snapshot: ImageSnapshot, source: ImageSnapshot, explanation: Explanation | None
) -> bool:
    """Return whether one source accounts for all of the new image, as after a crop or a flip."""
    old = as_sample(source)
    new = as_sample(snapshot)
    if np.prod(new.shape) > np.prod(old.shape):
        return False
    if explanation is None:
        return False

    is_written_in_place = any(other.value is snapshot.value for other in snapshot.sources)
    if is_written_in_place and old.shape == new.shape and is_label_mask("mask", new):
        # A match says little here, since any two label masks agree in most of their pixels.
        return is_renumbered(new, old)
    if explanation.is_same:
        return True

    # Few pixels were compared. If none has moved, they may have missed a pasted patch, or the part
    # of a blend in which the other image is not flat.
    source_map = explanation.source_map
    is_unmoved = source_map is not None and source_map.is_identity
    return source.value is not snapshot.value and not is_unmoved
