"""Report an input and its target image that show different places.

`analysis.pairs` compares the images of one item. This module words the result, and counts over the
whole set which outputs behave as targets, and which as free views that may differ.
"""

from dataclasses import dataclass, field, replace
from typing import Self

from vistx.analysis.pairs.comparison import Excuse, PairComparison, PairStatus, compare_images
from vistx.analysis.pairs.gaps import Culprit
from vistx.records.item import Certainty, Output
from vistx.records.stage import YOUR_CODE, Stage
from vistx.rules.labels.advice import Library, library_of
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.state import State
from vistx.rules.traced import TracedImage
from vistx.wording import capitalize_first

_EXCUSES = {
    Excuse.BORDER: "That is right if your model's convolutions leave out the same rim.",
    Excuse.PADDING: "That is right if your loss looks each pixel up by its coordinates.",
    Excuse.JITTER: "That is right if the item's flow or disparity is changed to match.",
}
_TOGETHER = {
    Library.ALBUMENTATIONS: "Name the second in additional_targets, and pass both in one call.",
    Library.TORCHVISION: "Wrap both in tv_tensors.Image, and pass them in one call.",
    Library.OTHER: "Do the same to both. If it is random, take one random choice for both.",
}


@dataclass
class PairCounts:
    """The counts of how one output compared with another, over the items of a set.

    Attributes:
        image_path: The path of the output that it was compared with.
        is_guessed: Whether it is only a guess whether the two are a pair.
        counts: The number of items with each result.
    """

    image_path: str
    is_guessed: bool
    counts: dict[PairStatus, int] = field(default_factory=dict)

    @property
    def is_target(self) -> bool:
        """True if the output acts as a target across the set.

        In a single item, a free view may look like a target by chance.
        """
        free = self.counts.get(PairStatus.FREE, 0)
        paired = sum(self.counts.values()) - free - self.counts.get(PairStatus.ALIKE, 0)
        return paired > free or not free

    @property
    def description_as_stack(self) -> str:
        """The words with which `Coverage` describes an output that is a stack of images."""
        if not self.is_target:
            return "a stack of images that are free to differ"
        if PairStatus.NOT_FOLLOWED in self.counts:
            return "a stack of images that could not always be held against each other"
        return "a stack of images that are held against each other"

    def description(self, item_count: int) -> str:
        """Return what the output was taken for, in the words of `Coverage`."""
        if not self.is_target:
            return f"free to differ from {self.image_path}"
        compared = sum(self.counts.values())
        sample = f" in a sample of {compared:,}" if compared < item_count else ""
        return f"held against {self.image_path}{sample}"


@dataclass
class ImagePairs(State):
    """The results of comparing the images within each item, over the whole set.

    Attributes:
        by_path: For the path of each further image, how it compared with the input.
        in_stacks: For the path of each stack of images, how they compared with its first image.
    """

    by_path: dict[str, PairCounts] = field(default_factory=dict)
    in_stacks: dict[str, PairCounts] = field(default_factory=dict)

    def note(self, pair: PairComparison) -> None:
        """Count one comparison of one item."""
        is_guessed = pair.certainty is Certainty.GUESSED
        pair_counts = PairCounts(pair.image.path, is_guessed, {pair.status: 1})
        total = self.in_stacks if pair.is_within_a_stack else self.by_path
        _add_to(total, {pair.target.path: pair_counts})

    def add(self, other: Self) -> None:
        _add_to(self.by_path, other.by_path)
        _add_to(self.in_stacks, other.in_stacks)

    def is_target(self, path: str) -> bool:
        """Return whether the output at a path acts as the target of another image."""
        return path in self.by_path and self.by_path[path].is_target

    def is_paired_stack(self, path: str) -> bool:
        """Return whether the output at a path is a stack whose images should stay aligned."""
        return path in self.in_stacks and self.in_stacks[path].is_target


def _add_to(total: dict[str, PairCounts], more: dict[str, PairCounts]) -> None:
    """Add the counts in `more` to those in `total`."""
    for path, pair_counts in more.items():
        counts = total.setdefault(path, replace(pair_counts, counts={})).counts
        for status, count in pair_counts.counts.items():
            counts[status] = counts.get(status, 0) + count


def pairs_to_blame_on(image: TracedImage) -> list[PairComparison]:
    """Return the item's misaligned pairs for which a step of this image is to blame."""

    def compare() -> list[PairComparison]:
        comparisons = compare_images(image.trace.record)
        for comparison in comparisons:
            image.state(ImagePairs).note(comparison)
        return comparisons

    pairs = image.once(compare_images, compare)
    apart = [pair for pair in pairs if pair.status is PairStatus.APART]
    return [pair for pair in apart if blamed_first(pair)[0].path == image.path]


def blamed_first(pair: PairComparison) -> tuple[Output, Output]:
    """Return the two images, with the one whose step is to blame first."""
    if pair.culprit and pair.culprit.is_of_first:
        return pair.image, pair.target
    return pair.target, pair.image


def describe_mismatch(pair: PairComparison) -> str:
    """Return a sentence that says which step parted the two images."""
    if pair.is_within_a_stack:
        blamed, other = (output.name for output in blamed_first(pair))
    else:
        blamed, other = (output.path for output in blamed_first(pair))
    culprit = pair.culprit
    if culprit is None:
        return f"{other} and {blamed} show different places."
    if culprit.counterpart is None:
        return f"{_name(culprit.stage)} {_verb(culprit.stage)} {blamed}, and not {other}."
    return f"{_both_steps(culprit)} {other} and {blamed} in different ways."


def advise_on_mismatch(pair: PairComparison, image: TracedImage) -> str:
    """Return the fix for a misaligned pair, or the condition under which it is right."""
    if pair.excuse:
        return _EXCUSES[pair.excuse]
    fix = _TOGETHER[library_of(image.shared(LabelledImage))]
    if pair.certainty is not Certainty.GUESSED:
        return fix
    return f"{fix} If they are free views, say so: roles={{{pair.target.path!r}: 'view'}}."


def _name(stage: Stage) -> str:
    """Return a step's name to begin a sentence. That of a function is left as it is written."""
    return capitalize_first(stage.name) if stage.name == YOUR_CODE else stage.name


def _both_steps(culprit: Culprit) -> str:
    """Return the subject and verb for two steps that move the two images differently."""
    assert culprit.counterpart
    if culprit.counterpart.name == culprit.stage.name:
        return f"{_name(culprit.stage)} {_verb(culprit.stage)}"
    return f"{_name(culprit.counterpart)} and {culprit.stage.name} move"


def _verb(stage: Stage) -> str:
    """Return the verb for what a step does to an image, such as "flips"."""
    layer = stage.source_map.layer() if stage.source_map else None
    if layer is None or not layer.is_affine:
        return "warps"
    if layer.mirrors:
        return "flips"
    if layer.zoom is None or layer.axes[0, 0] < 0:
        return "turns"
    height, width = layer.size
    is_smaller = height < layer.input_size[0] or width < layer.input_size[1]
    return "crops" if is_smaller else "moves"
