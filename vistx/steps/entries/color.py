"""Steps that change values, and those that choose among steps."""

from dataclasses import replace
from operator import attrgetter

from torchvision.transforms import v2

from vistx import transforms as vistx
from vistx.steps.effects import Color, Container, Erase, Identity, Pointwise, Policy
from vistx.steps.entries import common
from vistx.steps.entries.common import CHANCE, RANGE, SPREAD, amount, between, within
from vistx.steps.entry import Entry
from vistx.steps.params import Choice, Fill, Flag, Numbers, Series, Steps, at_least


def _inside(*names: str) -> Steps:
    return Steps(tuple({"transform": f"v2.{name}"} for name in names))


_JITTER = Numbers(0.2, SPREAD, (0, 2, 0.05), bounds=at_least(0), optional=0)
_HUE = Numbers(None, SPREAD, (-0.5, 0.5, 0.01), bounds=(-0.5, 0.5), optional=0)
_SIDES = (("side",), ("width", "height"))
_POLICY = {"interpolation": common.WARPING, "fill": Fill(None)}

GROUPS = {
    "Colour": [
        Entry(vistx.Invert, "Swap dark and light", Color(draws=False)),
        Entry(v2.RandomInvert, "Swap dark and light by chance", Color()).takes(p=CHANCE),
        Entry(v2.Grayscale, "Remove colour", Pointwise(draws=False)).takes(
            num_output_channels=Choice(1, {1: 1, 3: 3})
        ),
        Entry(v2.ColorJitter, "Vary brightness, contrast and colour", Color()).takes(
            brightness=_JITTER, contrast=_JITTER, saturation=_JITTER, hue=_HUE
        ),
        Entry(
            v2.RandomPhotometricDistort, "ColorJitter and swapped channels, by chance", Color()
        ).takes(
            brightness=between(0.875, 1.125, 2),
            contrast=between(0.5, 1.5, 2),
            saturation=between(0.5, 1.5, 2),
            hue=replace(_HUE, default=(-0.05, 0.05), forms=(RANGE,), optional=None),
            p=CHANCE,
        ),
        Entry(v2.RandomGrayscale, "Remove colour by chance", Pointwise()).takes(
            p=replace(CHANCE, default=0.1)
        ),
        Entry(v2.RGB, "Grey to three channels", Pointwise(draws=False)),
        Entry(v2.RandomChannelPermutation, "Swap the channels", Pointwise()),
        Entry(v2.RandomAutocontrast, "Stretch the contrast by chance", Color()).takes(p=CHANCE),
        Entry(v2.RandomEqualize, "Flatten the histogram by chance", Color()).takes(p=CHANCE),
        Entry(v2.RandomPosterize, "Keep fewer bits by chance", Color()).takes(
            bits=within(4, 0, 8), p=CHANCE
        ),
        Entry(v2.RandomSolarize, "Invert the light values by chance", Color()).takes(
            threshold=amount(128, 255, 0.5), p=CHANCE
        ),
    ],
    "Blur, noise and erasing": [
        Entry(v2.GaussianBlur, "Blur", Pointwise(kernel=attrgetter("kernel_size"))).takes(
            kernel_size=Numbers(5, _SIDES, (1, 51, 2), bounds=at_least(1)),
            sigma=Numbers((0.1, 2.0), (("fixed",), RANGE), (0.1, 8, 0.1), bounds=at_least(0)),
        ),
        Entry(v2.RandomAdjustSharpness, "Sharpen or soften by chance", Color()).takes(
            sharpness_factor=amount(2, 8), p=CHANCE
        ),
        Entry(v2.GaussianNoise, "Add noise to a tensor", Pointwise()).takes(
            sigma=amount(0.1, 1), mean=Numbers(0.0, (("amount",),), (-1, 1, 0.01)), clip=Flag(True)
        ),
        Entry(v2.JPEG, "Compress and decode", Pointwise()).takes(
            quality=Numbers((30, 90), (("fixed",), RANGE), (1, 100, 1), bounds=(1, 100))
        ),
        Entry(v2.RandomErasing, "Blank a box of a tensor by chance", Erase()).takes(
            p=CHANCE,
            scale=between(0.02, 0.33, 1),
            ratio=between(0.3, 3.3, 4),
            value=Fill(0, word="random"),
            inplace=Flag(False),
        ),
    ],
    "Policies and containers": [
        Entry(v2.AutoAugment, "A learned policy", Policy()).takes(
            policy=Choice("imagenet", {each.value: each for each in v2.AutoAugmentPolicy}),
            **_POLICY,
        ),
        Entry(v2.RandAugment, "Random operations of one strength", Policy()).takes(
            num_ops=within(2, 0, 32),
            magnitude=within(9, 0, 999),
            num_magnitude_bins=within(31, 2, 1000),
            **_POLICY,
        ),
        Entry(v2.TrivialAugmentWide, "One operation of any strength", Policy()).takes(
            num_magnitude_bins=within(31, 2, 1000), **_POLICY
        ),
        # It warps too, but always blends the original back in.
        Entry(v2.AugMix, "Blend chains of operations", Color()).takes(
            severity=within(3, 1, 10),
            mixture_width=within(3, 1, 8),
            chain_depth=within(-1, -1, 8),
            alpha=replace(amount(1.0, 4), always_float=True),
            all_ops=Flag(True),
            interpolation=common.SMOOTH_WARPING,
            fill=Fill(None),
        ),
        Entry(v2.RandomApply, "Run these by chance", Container()).takes(
            transforms=_inside("Grayscale"), p=CHANCE
        ),
        Entry(v2.RandomChoice, "Run one of these", Container()).takes(
            transforms=_inside("Grayscale", "Identity"), p=Series(None)
        ),
        Entry(v2.RandomOrder, "Run these in any order", Container()).takes(
            transforms=_inside("RandomInvert", "RandomAutocontrast")
        ),
        Entry(v2.Compose, "Run these in order", Container()).takes(transforms=_inside("Identity")),
        Entry(v2.Identity, "Do nothing", Identity(draws=False)),
    ],
}
