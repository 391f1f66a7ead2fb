"""fill-seam: padding draws a hard edge around a plain background."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import PIL.Image

from vistx.records.finding import Edit, Level
from vistx.records.item import inputs_of
from vistx.records.layout import planes
from vistx.records.sample import Sample
from vistx.rules import edits
from vistx.rules.checked_set import CheckedSet
from vistx.rules.image.padding.frames import Frames, FramesByOutput, note_frame
from vistx.rules.image.padding.seams import Seam, padding_runs, ring, seam_after
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.scales import black_and_white
from vistx.rules.state import State
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Occurrences, Violation
from vistx.steps.catalog import CATALOG

# Of the way from black to white: how far a plain background may vary, and how far a seam shows.
_MAX_VARIATION = 0.08
_MIN_CONTRAST = 0.2
# The border of a dark or a snowy photo may stay within the first of those, but not within this.
_MAX_FLAT_VARIATION = 0.03
# Of the padded images. Unless a background is flat, so many must have a plain one.
_MIN_SHARE_OF_IMAGES = 0.5
# Of the outermost pixels. The subject may touch the border in the rest.
_MIN_PLAIN_SHARE = 0.8
# A PIL image with a longer side is sampled rather than copied whole.
_MAX_COPIED_SIDE = 256
_SAMPLED_SIZE = (128, 128)
# Each shade's name, and the level from 0 to 1 below which it holds.
_SHADES = {"black": 0.03, "dark grey": 0.35, "grey": 0.6, "light": 0.97}


@dataclass(frozen=True)
class _PaddedBy:
    """Keeps apart the steps inside one container, each of which needs its own fix."""

    name: str


@dataclass
class _Backgrounds(State):
    """Counts of the padded images, of those with a plain background, and of seams on a flat one."""

    padded: int = 0
    plain: int = 0
    flat: int = 0

    def add(self, other: Self) -> None:
        self.padded += other.padded
        self.plain += other.plain
        self.flat += other.flat

    @property
    def are_plain_by_chance(self) -> bool:
        return not self.flat and self.plain < _MIN_SHARE_OF_IMAGES * self.padded


class FillSeam(Rule):
    code = "fill-seam"
    level = Level.WARNING
    scope = Scope.STEP
    skips_measurements = True
    docs = Docs(
        summary="Padding draws a hard edge around a plain background.",
        finds="""
            Padding that stays in the result differs from a plain background by over a fifth of the
            way from black to white. A background is plain if 80% of the input's outermost pixels
            are within 8% of their median. It is a note if every image gets the same frame.
        """,
        why="""
            The edge is not in the data. Where it follows each image's size, the model can learn
            the size in place of the subject.
        """,
        example="""
            import torch, vistx
            from torchvision.transforms import v2

            images = [0.9 + 0.02 * torch.rand(3, 48, 48)]  # a light background
            findings = vistx.diagnose(v2.RandomRotation((20, 40)), images)
        """,
        fix="""
            rotate = vistx.transforms.RandomRotation((20, 40), fill="border")
            findings = vistx.diagnose(rotate, images)
        """,
        leaves_alone="""
            Photos, whose borders are not plain, and padding that a later crop removes. Also a few
            dark or bright photos among others: if under half of the padded images have a plain
            background, one must be plain to within 3%.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        note_frame(image)
        runs = image.shared(padding_runs)
        if not runs:
            return
        backgrounds = image.state(_Backgrounds)
        backgrounds.padded += 1
        variation = 0.0
        # Each tile of a mosaic lies along some of its padding.
        tiles = [stage.sample for stage in inputs_of(tuple(image.trace.stages))]
        for loaded in filter(None, [image.image_runs[0].before, *tiles[1:]]):
            key = (_variation_of_border, id(loaded.image))
            variation = max(variation, image.once(key, partial(_variation_of_border, loaded)))
            if variation > _MAX_VARIATION:
                return
        backgrounds.plain += 1
        for run in runs:
            seam = seam_after(run, image)
            if seam and _shows(seam, run):
                backgrounds.flat += variation <= _MAX_FLAT_VARIATION
                yield _violation(seam, run)

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Iterator[Occurrences]:
        """Say what harm the frames do, which depends on how they differ from image to image."""
        if checked.state(_Backgrounds).are_plain_by_chance:
            return
        by_path = checked.state(FramesByOutput).by_path
        for each in seen:
            frames = by_path.get(each.violation.outputs[0], Frames())
            level = None
            if frames.are_all_alike:
                harm = "Every image gets the same frame, so it tells the model nothing."
                level = Level.NOTE
            elif frames.tell_the_size:
                harm = (
                    "The hard frame gives away each image's size or shape, and the model can learn "
                    "that."
                )
            else:
                harm = "That draws a hard edge which is not in the data."
            yield each.reworded(message=f"{each.violation.message} {harm}", level=level)

    def finding_key(self, violation: Violation) -> Hashable:
        """Make one finding of all the steps that pad."""
        return None


def _variation_of_border(sample: Sample) -> float:
    """Return how close most outermost pixels are to their median, as a share of the range."""
    picture = sample.image
    if isinstance(picture, PIL.Image.Image) and max(picture.size) > _MAX_COPIED_SIDE:
        sampled = picture.resize(_SAMPLED_SIZE, PIL.Image.Resampling.NEAREST)
        border = ring(planes(sampled, "CHW"))
        distance = 255 if border.dtype == np.uint8 else border.max()
    else:
        border = ring(sample.values())
        distance = np.ptp(np.array(black_and_white(sample)))
    grey = np.sort(border.mean(0))
    deviations = np.sort(np.abs(grey - grey[len(grey) // 2]))
    deviation = deviations[math.ceil(_MIN_PLAIN_SHARE * len(grey)) - 1]
    if not np.isfinite([deviation, distance]).all():
        return math.inf
    return float(deviation / distance) if deviation else 0.0


def _shows(seam: Seam, run: ImageRun) -> bool:
    """Return whether the fill stands out along three quarters of the seam."""
    if run.stage.effect and str(getattr(run.stage.step, "fill", "")) == "border":
        return False
    black, white = black_and_white(run.after)
    contrasts = np.sort(np.abs(seam.inside - seam.fill[:, None]).mean(0)) / (white - black)
    return bool(contrasts[len(contrasts) // 4] > _MIN_CONTRAST)


def _violation(seam: Seam, run: ImageRun) -> Violation:
    background = np.median(seam.inside, 1)
    message = (
        f"{run.subject} pads with {_shade(seam.fill, run.after)} around a plain "
        f"{_shade(background, run.after)} background."
    )
    fix, edit = _remedy(run, background)
    return Violation(FillSeam, run.position, message, fix, edit=edit, case=_PaddedBy(run.name))


def _shade(color: np.ndarray, sample: Sample) -> str:
    black, white = black_and_white(sample)
    level = (color.mean() - black) / (white - black)
    for name, limit in _SHADES.items():
        if level < limit:
            return name
    return "white"


def _remedy(run: ImageRun, background: np.ndarray) -> tuple[str, Edit]:
    step = run.stage.step
    if hasattr(step, "border_mode") or hasattr(step, "borderType"):
        fix = "Carry the background on with cv2.BORDER_REPLICATE, or fill with its colour."
        return fix, edits.change(run.name, border_mode=1)

    own_background = (
        'Pad with each image\'s own background, as fill="border" does in vistx.transforms.'
    )
    entry = CATALOG.get(f"vistx.{run.name}")
    if run.stage.effect and entry:
        mode = {"padding_mode": "constant"} if "padding_mode" in entry.params else {}
        return own_background, edits.change(run.name, entry.name, fill="border", **mode)
    if run.name == "CenterCrop":
        return own_background, edits.pad_first(run.after.size)
    if run.name in ("Pad", "RandomCrop"):
        fix = 'Carry the background on with padding_mode="edge".'
        return fix, edits.change(run.name, padding_mode="edge")

    decimals = 3 if run.after.is_float else None
    color = [round(value, decimals) for value in background.tolist()]
    fill = color[0] if len(set(color)) == 1 else tuple(color)
    fix = f"Fill with the colour of the background, here {fill}."
    return fix, edits.change(run.name, fill=fill)
