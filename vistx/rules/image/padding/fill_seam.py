"""fill-seam: padding draws a hard edge around a plain background.

A seam is the line where padding meets the real pixels. It is reported if all of these hold:

1. The input's border is plain, as that of a scan or a product photo is.
2. The fill differs from the pixels along most of the seam.
3. Over the whole set, plain borders are not a matter of chance.

Differences are shares of the way from black to white. A black fill beside a background of 230 has a
contrast of 230 / 255 = 0.9.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import PIL.Image

from vistx.records.finding import Edit, Level
from vistx.records.item import inputs_of
from vistx.records.layout import planes
from vistx.records.sample import Sample
from vistx.rules import edits
from vistx.rules.checked_set import CheckedSet
from vistx.rules.image.padding.frames import FrameSummaries, FrameSummary, record_frame
from vistx.rules.image.padding.seams import Seam, border_pixels, padding_runs, seam_after
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.scales import black_and_white
from vistx.rules.state import State
from vistx.rules.traced import ImageRun, TracedImage
from vistx.rules.violation import Occurrences, Violation
from vistx.steps.catalog import CATALOG

# A border is plain if it varies by at most this much around its median.
_MAX_VARIATION = 0.08
# That must hold for this share of the outermost pixels. The subject may touch the rest.
_MIN_PLAIN_SHARE = 0.8
# A border is flat if it varies by at most this much. A dark or a snowy photo may have a plain
# border by chance, but not a flat one.
_MAX_FLAT_VARIATION = 0.03
# Unless some border is flat, this share of the padded images must have a plain one.
_MIN_SHARE_OF_IMAGES = 0.5
# A seam is visible if the fill differs from the background by more than this.
_MIN_CONTRAST = 0.2
# The seam may be fainter than that along this share of its length.
_MAX_FAINT_SHARE = 0.25
# A PIL image with a longer side is sampled at the second size, rather than copied whole.
_MAX_COPIED_SIDE = 256
_SAMPLED_SIZE = (128, 128)
# A float fill is suggested with this many decimals.
_DECIMALS = 3
# The value of cv2.BORDER_REPLICATE. OpenCV may not be installed.
_BORDER_REPLICATE = 1
# A message names a colour by the first of these shades whose limit is above its brightness.
_SHADES = {"black": 0.03, "dark grey": 0.35, "grey": 0.6, "light": 0.97}


@dataclass(frozen=True)
class _PaddedBy:
    """This case separates the steps inside one container, each of which needs its own fix."""

    name: str


@dataclass
class _Backgrounds(State):
    """This counts the padded images by their backgrounds.

    Attributes:
        padded: The number of images with padding.
        plain: The number of padded images that have a plain background.
        flat: The number of visible seams on a flat background.
    """

    padded: int = 0
    plain: int = 0
    flat: int = 0

    @property
    def are_plain_by_chance(self) -> bool:
        return not self.flat and self.plain < _MIN_SHARE_OF_IMAGES * self.padded


class FillSeam(Rule):
    """This rule compares the fill with the pixels beside it, in images with a plain border."""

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
        record_frame(image)
        runs = image.shared(padding_runs)
        if not runs:
            return
        backgrounds = image.state(_Backgrounds)
        backgrounds.padded += 1
        variation = _variation_of_inputs(image)
        if variation > _MAX_VARIATION:
            return
        backgrounds.plain += 1
        for run in runs:
            seam = seam_after(run, image)
            if seam and _is_visible(seam, run):
                if variation <= _MAX_FLAT_VARIATION:
                    backgrounds.flat += 1
                yield _violation(seam, run)

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Iterator[Occurrences]:
        """Say what harm the frames do, which depends on how they differ from image to image."""
        if checked.state(_Backgrounds).are_plain_by_chance:
            return
        by_path = checked.state(FrameSummaries).by_path
        for found in seen:
            frames = by_path.get(found.violation.outputs[0], FrameSummary())
            level = None
            if frames.is_constant:
                harm = "Every image gets the same frame, so it tells the model nothing."
                level = Level.NOTE
            elif frames.reveals_input_size:
                harm = (
                    "The hard frame gives away each image's size or shape, and the model can learn "
                    "that."
                )
            else:
                harm = "That draws a hard edge which is not in the data."
            yield found.reworded(message=f"{found.violation.message} {harm}", level=level)

    def finding_key(self, violation: Violation) -> Hashable:
        """Make one finding of all the steps that pad."""
        return None


def _variation_of_inputs(image: TracedImage) -> float:
    """Return the largest variation in an input's border, or the first that is not plain.

    A mosaic has several inputs, and each lies along some of its padding.
    """
    inputs = [stage.sample for stage in inputs_of(tuple(image.trace.stages))]
    variation = 0.0
    for loaded in [image.image_runs[0].before, *inputs[1:]]:
        if not loaded:
            continue
        key = (_variation_of_border, id(loaded.image))
        variation = max(variation, image.once(key, partial(_variation_of_border, loaded)))
        if variation > _MAX_VARIATION:
            break
    return variation


def _variation_of_border(sample: Sample) -> float:
    """Return how close most outermost pixels are to their median, as a share of the range."""
    picture = sample.image
    if isinstance(picture, PIL.Image.Image) and max(picture.size) > _MAX_COPIED_SIDE:
        sampled = picture.resize(_SAMPLED_SIZE, PIL.Image.Resampling.NEAREST)
        border = border_pixels(planes(sampled, "CHW"))
        black_to_white = 255 if border.dtype == np.uint8 else border.max()
    else:
        border = border_pixels(sample.values())
        black_to_white = np.ptp(np.array(black_and_white(sample)))
    grey = np.sort(border.mean(0))
    median = grey[len(grey) // 2]
    deviations = np.sort(np.abs(grey - median))
    deviation = deviations[math.ceil(_MIN_PLAIN_SHARE * len(grey)) - 1]
    if not np.isfinite([deviation, black_to_white]).all():
        return math.inf
    return float(deviation / black_to_white) if deviation else 0.0


def _is_visible(seam: Seam, run: ImageRun) -> bool:
    """Return whether the fill stands out along three quarters of the seam."""
    if run.stage.effect and str(getattr(run.stage.step, "fill", "")) == "border":
        return False
    black, white = black_and_white(run.after)
    differences = np.abs(seam.inside - seam.fill[:, None]).mean(0)
    contrasts = np.sort(differences) / (white - black)
    low_contrast = contrasts[int(_MAX_FAINT_SHARE * len(contrasts))]
    return bool(low_contrast > _MIN_CONTRAST)


def _violation(seam: Seam, run: ImageRun) -> Violation:
    background = np.median(seam.inside, 1)
    message = (
        f"{run.subject} pads with {_shade_name(seam.fill, run.after)} around a plain "
        f"{_shade_name(background, run.after)} background."
    )
    fix, edit = _suggest_fix(run, background)
    return Violation(FillSeam, run.position, message, fix, edit=edit, case=_PaddedBy(run.name))


def _shade_name(color: np.ndarray, sample: Sample) -> str:
    black, white = black_and_white(sample)
    level = (color.mean() - black) / (white - black)
    for name, limit in _SHADES.items():
        if level < limit:
            return name
    return "white"


def _suggest_fix(run: ImageRun, background: np.ndarray) -> tuple[str, Edit]:
    """Return advice and an edit, in the terms that the padding step's library offers."""
    step = run.stage.step
    if hasattr(step, "border_mode") or hasattr(step, "borderType"):
        fix = "Carry the background on with cv2.BORDER_REPLICATE, or fill with its colour."
        return fix, edits.change(run.name, border_mode=_BORDER_REPLICATE)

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

    decimals = _DECIMALS if run.after.is_float else None
    color = [round(value, decimals) for value in background.tolist()]
    fill = color[0] if len(set(color)) == 1 else tuple(color)
    fix = f"Fill with the colour of the background, here {fill}."
    return fix, edits.change(run.name, fill=fill)
