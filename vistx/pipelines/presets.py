"""The ready-made pipelines that the workbench, vistx's web app, offers as starting points."""

from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import Step
from vistx.steps.entries.common import IMAGENET_MEAN, IMAGENET_STD
from vistx.steps.params import join_fill

_TO_FLOAT = Step.of("v2.ToDtype", dtype="float32", scale=True)
_NORMALIZE = Step.of("v2.Normalize", mean=IMAGENET_MEAN, std=IMAGENET_STD)
_TO_IMAGENET = (Step.of("v2.ToImage"), _TO_FLOAT, _NORMALIZE)
# This pads an image with the colour of its border, and a label mask with the class to ignore.
_IGNORED_FILL = join_fill(color="border", label=255)
# A common recipe for small objects on a light background, with its flaws kept for the checks to
# show. RandomInvert turns the black padding of the first two steps into a white frame. Its
# validation pipeline also keeps the random warp.
_SMALL_OBJECTS = (
    Step.of("v2.RandomAffine", degrees=(-5, 5), translate=(0, 0.1), scale=(1, 1.1), shear=(0, 5)),
    Step.of("vistx.SmartResizePad", size=256),
    Step.of("v2.RandomInvert", p=1),
    Step.of("v2.CenterCrop", size=224),
)

PRESETS = {
    "Keep sizes": Pipeline(
        (
            Step.of("vistx.ResizeToFit", size=320),
            Step.of("vistx.RandomAffine", degrees=5, interpolation="bilinear", fill="border"),
            Step.of("vistx.PadToMultiple", multiple=8, fill="border"),
        )
    ),
    "Small objects": Pipeline((*_SMALL_OBJECTS, Step.of("v2.RandomHorizontalFlip"), *_TO_IMAGENET)),
    "Small objects (validation)": Pipeline((*_SMALL_OBJECTS, *_TO_IMAGENET)),
    "ImageNet evaluation": Pipeline(
        (Step.of("v2.Resize", size=256), Step.of("v2.CenterCrop", size=224), *_TO_IMAGENET)
    ),
    "Letterbox": Pipeline(
        (Step.of("vistx.Letterbox", size=320, fill=114), Step.of("v2.ToImage"), _TO_FLOAT)
    ),
    "Detection": Pipeline(
        (
            Step.of("v2.RandomIoUCrop"),
            Step.of("v2.SanitizeBoundingBoxes"),
            Step.of("v2.RandomHorizontalFlip"),
            Step.of("vistx.Letterbox", size=320, fill=114),
            Step.of("v2.ToImage"),
            _TO_FLOAT,
        )
    ),
    "Segmentation": Pipeline(
        (
            Step.of("v2.RandomResize", min_size=176, max_size=256),
            Step.of(
                "vistx.RandomRotation", degrees=10, interpolation="bilinear", fill=_IGNORED_FILL
            ),
            Step.of("vistx.PadToSize", size=224, fill=_IGNORED_FILL),
            Step.of("v2.RandomCrop", size=224),
            *_TO_IMAGENET,
        )
    ),
    "SlowFast clip": Pipeline(
        (
            Step.of("vistx.ConvertTHWCtoTCHW"),
            Step.of("vistx.Letterbox", size=64),
            _TO_FLOAT,
            Step.of("v2.Normalize", mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225)),
            Step.of("vistx.ConvertTCHWtoCTHW"),
            Step.of("vistx.PadDimensions", dimension_sizes=(None, 16, None, None)),  # to 16 frames
            Step.of("vistx.PackSlowFastPathways", alpha=4),
        ),
        input="clip",
    ),
    "None": Pipeline(),
}
"""Every preset by its name. The first is the default."""

VALIDATION_PRESETS = {"Small objects": "Small objects (validation)"}
"""The name of the validation preset that goes with a training preset."""
