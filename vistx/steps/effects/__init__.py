"""An effect says what a step is known to do to sizes, axes and the padding mask.

A step is one transform, and a padding mask is a bool tensor that is True at real pixels. Each known
transform has an `Entry` (`vistx.steps.entry`), which names its effect.

Give an entry the first effect in this table that fits its transform:

    The transform                                         Its effect
    runs other steps                                      ContainerEffect
    permutes the axes                                     ReorderEffect
    adds, drops or picks frames                           TemporalEffect
    passes the image on untouched                         IdentityEffect
    subtracts a mean and divides by a std                 NormalizeEffect
    changes colours, and needs any floats to be in 0..1   ColorEffect
    leaves each pixel in its place in any other way       ValuesOnlyEffect
    scales the whole image, and no more                   ResizeEffect
    rotates, with `degrees` and `expand`                  RotateEffect
    moves pixels in any other way: pads, crops, warps     SpatialEffect

The checks tell apart the effects that move no pixel: a ColorEffect after a NormalizeEffect is a
mistake, for example. Four more effects are for special cases: EraseEffect (RandomErasing),
ManyCropsEffect (FiveCrop), PolicyEffect (RandAugment) and RecolorEffect (`cv2.cvtColor`).

`Effect` documents the arguments that all of them take. By default an effect says that the step may
be random (`may_be_random`) and keeps the image's size.

Example:
    The effect of a step that halves an image:

    >>> def half_size(step, size):
    ...     return size[0] // 2, size[1] // 2
    >>> effect = ResizeEffect(output_size=half_size)
"""

from vistx.steps.effects.base import (
    UNKNOWN_MASKS,
    UNKNOWN_SIZE,
    AppliedStep,
    ContainerEffect,
    Draws,
    Effect,
    PaddingMasks,
    Shape,
    SizeRule,
    Transform,
    same_size,
)
from vistx.steps.effects.layout import ReorderEffect, TemporalEffect
from vistx.steps.effects.spatial import (
    ManyCropsEffect,
    PolicyEffect,
    ResizeEffect,
    RotateEffect,
    SpatialEffect,
)
from vistx.steps.effects.values import (
    ColorEffect,
    EraseEffect,
    IdentityEffect,
    NormalizeEffect,
    RecolorEffect,
    ValuesOnlyEffect,
)

__all__ = [
    "UNKNOWN_MASKS",
    "UNKNOWN_SIZE",
    "AppliedStep",
    "ColorEffect",
    "ContainerEffect",
    "Draws",
    "Effect",
    "EraseEffect",
    "IdentityEffect",
    "ManyCropsEffect",
    "NormalizeEffect",
    "PaddingMasks",
    "PolicyEffect",
    "RecolorEffect",
    "ReorderEffect",
    "ResizeEffect",
    "RotateEffect",
    "Shape",
    "SizeRule",
    "SpatialEffect",
    "TemporalEffect",
    "Transform",
    "ValuesOnlyEffect",
    "same_size",
]
