"""The transforms that torchvision lacks. docs/transforms.md shows each one.

RandomAffine and RandomRotation extend torchvision's classes with `fill="border"`.

The image transforms are `v2.Transform` subclasses. They take PIL images, (..., H, W) tensors and
`tv_tensors` in any nesting. The tensor and video transforms are `nn.Module`s that take one tensor.

A pickle names the module and the attributes of a transform, so neither may be renamed.
"""

from vistx.transforms._affine import RandomAffine, RandomRotation
from vistx.transforms._color import Invert
from vistx.transforms._fit import (
    Letterbox,
    PadToMultiple,
    PadToSize,
    PadToSquare,
    ResizeToFit,
    SmartResizePad,
)
from vistx.transforms._layout import (
    ConvertHWCtoCHW,
    ConvertTCHWtoCTHW,
    ConvertTHWCtoCTHW,
    ConvertTHWCtoTCHW,
)
from vistx.transforms._video import PackSlowFastPathways, PadDimensions

__all__ = [
    "ConvertHWCtoCHW",
    "ConvertTCHWtoCTHW",
    "ConvertTHWCtoCTHW",
    "ConvertTHWCtoTCHW",
    "Invert",
    "Letterbox",
    "PackSlowFastPathways",
    "PadDimensions",
    "PadToMultiple",
    "PadToSize",
    "PadToSquare",
    "RandomAffine",
    "RandomRotation",
    "ResizeToFit",
    "SmartResizePad",
]
