"""Entries for the steps that choose among operations, or among other steps.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding.
"""

from dataclasses import replace

from torchvision.transforms import v2

from vistx.steps.effects import ColorEffect, ContainerEffect, IdentityEffect, PolicyEffect
from vistx.steps.entries.common import amount, chance, int_in_range, warp_interpolation
from vistx.steps.entry import Entry
from vistx.steps.params import BoolParam, ChoiceParam, FillParam, NumberListParam, Param, StepsParam


def _steps(*default: str) -> StepsParam:
    """Return the param of a container's steps, given the names of those that it starts with."""
    return StepsParam(default=tuple({"transform": name} for name in default))


_MAGNITUDE_BINS = int_in_range(default=31, low=2, high=1000)
_POLICY_PARAMS: dict[str, Param] = {
    "interpolation": warp_interpolation(default="nearest"),
    "fill": FillParam(default=None),
}

ENTRIES = [
    Entry(
        v2.AutoAugment,
        summary="A learned policy",
        effect=PolicyEffect(),
        params={
            "policy": ChoiceParam(
                default="imagenet",
                options={policy.value: policy for policy in v2.AutoAugmentPolicy},
            ),
            **_POLICY_PARAMS,
        },
    ),
    Entry(
        v2.RandAugment,
        summary="Random operations of one strength",
        effect=PolicyEffect(),
        params={
            "num_ops": int_in_range(default=2, low=0, high=32),
            # It must also be below `num_magnitude_bins`, or the step fails when it runs.
            "magnitude": int_in_range(default=9, low=0, high=999),
            "num_magnitude_bins": _MAGNITUDE_BINS,
            **_POLICY_PARAMS,
        },
    ),
    Entry(
        v2.TrivialAugmentWide,
        summary="One operation of any strength",
        effect=PolicyEffect(),
        params={"num_magnitude_bins": _MAGNITUDE_BINS, **_POLICY_PARAMS},
    ),
    Entry(
        v2.AugMix,
        summary="Blend chains of operations",
        # Unlike a PolicyEffect it makes no padding: it warps, but blends the original back in.
        effect=ColorEffect(),
        params={
            "severity": int_in_range(default=3, low=1, high=10),
            "mixture_width": int_in_range(default=3, low=1, high=8),
            "chain_depth": int_in_range(default=-1, low=-1, high=8),
            "alpha": replace(amount(default=1.0, slider_high=4), always_float=True),
            "all_ops": BoolParam(default=True),
            "interpolation": warp_interpolation(default="bilinear"),
            "fill": FillParam(default=None),
        },
    ),
    Entry(
        v2.RandomApply,
        summary="Run these by chance",
        effect=ContainerEffect(),
        params={"transforms": _steps("v2.Grayscale"), "p": chance()},
    ),
    Entry(
        v2.RandomChoice,
        summary="Run one of these",
        effect=ContainerEffect(),
        params={
            "transforms": _steps("v2.Grayscale", "v2.Identity"),
            "p": NumberListParam(default=None),
        },
    ),
    Entry(
        v2.RandomOrder,
        summary="Run these in any order",
        effect=ContainerEffect(),
        params={"transforms": _steps("v2.RandomInvert", "v2.RandomAutocontrast")},
    ),
    Entry(
        v2.Compose,
        summary="Run these in order",
        effect=ContainerEffect(),
        params={"transforms": _steps("v2.Identity")},
    ),
    Entry(
        v2.Identity,
        summary="Do nothing",
        effect=IdentityEffect(may_be_random=False),
    ),
]
