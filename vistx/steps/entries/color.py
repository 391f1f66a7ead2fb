"""Steps that change values, and those that choose among steps."""

from dataclasses import replace

from torchvision.transforms import v2

from vistx import transforms as vistx
from vistx.steps.effects import (
    Color,
    Container,
    Erase,
    Identity,
    Pointwise,
    Policy,
)
from vistx.steps.entries.common import (
    CHANCE,
    RANGE,
    SMOOTH_WARPING,
    SPREAD,
    WARPING,
    amount,
    between,
    within,
)
from vistx.steps.entry import entry
from vistx.steps.params import (
    Choice,
    Fill,
    Flag,
    Numbers,
    Series,
    Steps,
    at_least,
)


def _inside(*names: str) -> Steps:
    return Steps(tuple({"transform": f"v2.{name}"} for name in names))


_JITTER = Numbers(0.2, SPREAD, (0, 2, 0.05), bounds=at_least(0), optional=0)
_HUE = Numbers(None, SPREAD, (-0.5, 0.5, 0.01), bounds=(-0.5, 0.5), optional=0)
_POLICY = {"interpolation": WARPING, "fill": Fill(None)}

GROUPS = {
    "Colour": [
        entry(vistx.Invert, "Swap dark and light", Color(draws=False)),
        entry(v2.RandomInvert, "Swap dark and light by chance", Color(), p=CHANCE),
        entry(
            v2.Grayscale,
            "Remove colour",
            Pointwise(draws=False),
            num_output_channels=Choice(1, {1: 1, 3: 3}),
        ),
        entry(
            v2.ColorJitter,
            "Vary brightness, contrast and colour",
            Color(),
            brightness=_JITTER,
            contrast=_JITTER,
            saturation=_JITTER,
            hue=_HUE,
        ),
        entry(
            v2.RandomPhotometricDistort,
            "ColorJitter and swapped channels, by chance",
            Color(),
            brightness=between(0.875, 1.125, 2),
            contrast=between(0.5, 1.5, 2),
            saturation=between(0.5, 1.5, 2),
            hue=replace(_HUE, default=(-0.05, 0.05), forms=(RANGE,), optional=None),
            p=CHANCE,
        ),
        entry(
            v2.RandomGrayscale,
            "Remove colour by chance",
            Pointwise(),
            p=replace(CHANCE, default=0.1),
        ),
        entry(v2.RGB, "Grey to three channels", Pointwise(draws=False)),
        entry(v2.RandomChannelPermutation, "Swap the channels", Pointwise()),
        entry(v2.RandomAutocontrast, "Stretch the contrast by chance", Color(), p=CHANCE),
        entry(v2.RandomEqualize, "Flatten the histogram by chance", Color(), p=CHANCE),
        entry(
            v2.RandomPosterize, "Keep fewer bits by chance", Color(), bits=within(4, 0, 8), p=CHANCE
        ),
        entry(
            v2.RandomSolarize,
            "Invert the light values by chance",
            Color(),
            threshold=amount(128, 255, 0.5),
            p=CHANCE,
        ),
    ],
    "Blur, noise and erasing": [
        entry(
            v2.GaussianBlur,
            "Blur",
            Pointwise(kernel=lambda step: step.kernel_size),
            kernel_size=Numbers(
                5, (("side",), ("width", "height")), (1, 51, 2), bounds=at_least(1)
            ),
            sigma=Numbers((0.1, 2.0), (("fixed",), RANGE), (0.1, 8, 0.1), bounds=at_least(0)),
        ),
        entry(
            v2.RandomAdjustSharpness,
            "Sharpen or soften by chance",
            Color(),
            sharpness_factor=amount(2, 8),
            p=CHANCE,
        ),
        entry(
            v2.GaussianNoise,
            "Add noise to a tensor",
            Pointwise(),
            sigma=amount(0.1, 1),
            mean=Numbers(0.0, (("amount",),), (-1, 1, 0.01)),
            clip=Flag(True),
        ),
        entry(
            v2.JPEG,
            "Compress and decode",
            Pointwise(),
            quality=Numbers((30, 90), (("fixed",), RANGE), (1, 100, 1), bounds=(1, 100)),
        ),
        entry(
            v2.RandomErasing,
            "Blank a box of a tensor by chance",
            Erase(),
            p=CHANCE,
            scale=between(0.02, 0.33, 1),
            ratio=between(0.3, 3.3, 4),
            value=Fill(0, word="random"),
            inplace=Flag(False),
        ),
    ],
    "Policies and containers": [
        entry(
            v2.AutoAugment,
            "A learned policy",
            Policy(),
            policy=Choice("imagenet", {each.value: each for each in v2.AutoAugmentPolicy}),
            **_POLICY,
        ),
        entry(
            v2.RandAugment,
            "Random operations of one strength",
            Policy(),
            num_ops=within(2, 0, 32),
            magnitude=within(9, 0, 999),
            num_magnitude_bins=within(31, 2, 1000),
            **_POLICY,
        ),
        entry(
            v2.TrivialAugmentWide,
            "One operation of any strength",
            Policy(),
            num_magnitude_bins=within(31, 2, 1000),
            **_POLICY,
        ),
        entry(
            v2.AugMix,
            "Blend chains of operations",
            Color(),  # it warps too, but always blends the original back in
            severity=within(3, 1, 10),
            mixture_width=within(3, 1, 8),
            chain_depth=within(-1, -1, 8),
            alpha=replace(amount(1.0, 4), always_float=True),
            all_ops=Flag(True),
            interpolation=SMOOTH_WARPING,
            fill=Fill(None),
        ),
        entry(
            v2.RandomApply,
            "Run these by chance",
            Container(),
            transforms=_inside("Grayscale"),
            p=CHANCE,
        ),
        entry(
            v2.RandomChoice,
            "Run one of these",
            Container(),
            transforms=_inside("Grayscale", "Identity"),
            p=Series(None),
        ),
        entry(
            v2.RandomOrder,
            "Run these in any order",
            Container(),
            transforms=_inside("RandomInvert", "RandomAutocontrast"),
        ),
        entry(v2.Compose, "Run these in order", Container(), transforms=_inside("Identity")),
        entry(v2.Identity, "Do nothing", Identity(draws=False)),
    ],
}
