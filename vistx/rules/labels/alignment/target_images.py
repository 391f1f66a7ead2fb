"""Word what it means that an input and its target image are apart, and count who is whose."""

from dataclasses import dataclass, field, replace
from typing import Self

from vistx.analysis.pairs.comparison import Comparison, Excuse, Standing, compare_images
from vistx.analysis.pairs.gaps import Culprit
from vistx.records.item import Certainty, Output
from vistx.records.stage import YOUR_CODE, Stage
from vistx.rules.labels.advice import Library, library_of
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.state import State
from vistx.rules.traced import TracedImage
from vistx.wording import capitalize_first

_EXCUSES = {
    Excuse.RIM: "That is right if your model's convolutions leave out the same rim.",
    Excuse.PADDING: "That is right if your loss looks each pixel up by its coordinates.",
    Excuse.JITTER: "That is right if the item's flow or disparity is changed to match.",
}
_TOGETHER = {
    Library.ALBUMENTATIONS: "Name the second in additional_targets, and pass both in one call.",
    Library.TORCHVISION: "Wrap both in tv_tensors.Image, and pass them in one call.",
    Library.OTHER: "Do the same to both. If it is random, take one random choice for both.",
}


@dataclass
class Standings:
    """How one output of the items stood to another.

    Attributes:
        image_path: The one that it was held against.
        is_guessed: Whether it is only a guess if they are a pair.
        counts: In how many items it stood in each way.
    """

    image_path: str
    is_guessed: bool
    counts: dict[Standing, int] = field(default_factory=dict)

    @property
    def is_target(self) -> bool:
        """Whether the set bears out that it is one. A free view may look like one by chance."""
        free = self.counts.get(Standing.FREE, 0)
        paired = sum(self.counts.values()) - free - self.counts.get(Standing.ALIKE, 0)
        return paired > free or not free

    @property
    def description_as_stack(self) -> str:
        if not self.is_target:
            return "a stack of images that are free to differ"
        if Standing.NOT_FOLLOWED in self.counts:
            return "a stack of images that could not always be held against each other"
        return "a stack of images that are held against each other"

    def description(self, item_count: int) -> str:
        """Return what it was taken for, in the words of `Coverage`."""
        if not self.is_target:
            return f"free to differ from {self.image_path}"
        compared = sum(self.counts.values())
        sample = f" in a sample of {compared:,}" if compared < item_count else ""
        return f"held against {self.image_path}{sample}"


@dataclass
class ImagePairs(State):
    """How the images of the items stood to each other.

    Attributes:
        by_path: Each further image to the one that it was held against.
        in_stacks: The images that one output is stacked of to the first of them, by its path.
    """

    by_path: dict[str, Standings] = field(default_factory=dict)
    in_stacks: dict[str, Standings] = field(default_factory=dict)

    def note(self, pair: Comparison) -> None:
        is_guessed = pair.certainty is Certainty.GUESSED
        standings = Standings(pair.image.path, is_guessed, {pair.standing: 1})
        total = self.in_stacks if pair.is_within_a_stack else self.by_path
        _add_to(total, {pair.target.path: standings})

    def add(self, other: Self) -> None:
        _add_to(self.by_path, other.by_path)
        _add_to(self.in_stacks, other.in_stacks)

    def is_target(self, path: str) -> bool:
        return path in self.by_path and self.by_path[path].is_target

    def is_bound_stack(self, path: str) -> bool:
        return path in self.in_stacks and self.in_stacks[path].is_target


def _add_to(total: dict[str, Standings], more: dict[str, Standings]) -> None:
    for path, standings in more.items():
        counts = total.setdefault(path, replace(standings, counts={})).counts
        for standing, count in standings.counts.items():
            counts[standing] = counts.get(standing, 0) + count


def pairs_to_blame_on(image: TracedImage) -> list[Comparison]:
    """Return the pairs of the item that are apart through a step of this image."""

    def compare() -> list[Comparison]:
        comparisons = compare_images(image.trace.record)
        for each in comparisons:
            image.state(ImagePairs).note(each)
        return comparisons

    apart = [x for x in image.once(compare_images, compare) if x.standing is Standing.APART]
    return [pair for pair in apart if blamed_first(pair)[0].path == image.path]


def blamed_first(pair: Comparison) -> tuple[Output, Output]:
    """Return the two images, with the one whose step is to blame first."""
    if pair.culprit and pair.culprit.is_of_first:
        return pair.image, pair.target
    return pair.target, pair.image


def what_happened(pair: Comparison) -> str:
    blamed, other = (x.name if pair.is_within_a_stack else x.path for x in blamed_first(pair))
    culprit = pair.culprit
    if culprit is None:
        return f"{other} and {blamed} show different places."
    if culprit.counterpart is None:
        return f"{_name(culprit.stage)} {_verb(culprit.stage)} {blamed}, and not {other}."
    return f"{_both_steps(culprit)} {other} and {blamed} in different ways."


def what_to_do(pair: Comparison, image: TracedImage) -> str:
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
    assert culprit.counterpart
    if culprit.counterpart.name == culprit.stage.name:
        return f"{_name(culprit.stage)} {_verb(culprit.stage)}"
    return f"{_name(culprit.counterpart)} and {culprit.stage.name} move"


def _verb(stage: Stage) -> str:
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
