"""Training and validation may crop differently, and must agree in all else."""

import albumentations as A
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests.helpers import picture
from vistx import diagnose
from vistx import transforms as T

PHOTOS = [picture(48, 80), picture(90, 50)]
FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
NORMALIZE = v2.Normalize([0.5] * 3, [0.25] * 3)
EVALUATION = [v2.Resize(36), v2.CenterCrop(32)]
GREY_BARS = T.Letterbox(32, fill=114)

DIFFERENT = {
    "fill": ([T.Letterbox(32), v2.RandomHorizontalFlip()], [GREY_BARS], "different colours"),
    "fill before a random crop": (
        [T.Letterbox(36, fill=255), v2.RandomCrop(32)],
        [GREY_BARS],
        "different colours",
    ),
    "mode": ([v2.Pad(9, padding_mode="reflect")], [v2.Pad(9)], "different colours"),
    "side of Normalize": (
        [v2.Pad(4), *FLOAT, NORMALIZE],
        [*FLOAT, NORMALIZE, v2.Pad(4)],
        "different colours",
    ),
    "squashed": ([v2.Resize((32, 32))], [GREY_BARS], "frame an image"),
    "position": ([v2.Pad([0, 0, 20, 20])], [v2.Pad(10)], "frame an image"),
    "equalised": ([v2.RandomEqualize(1), *EVALUATION], EVALUATION, "through RandomEqualize"),
    "mirrored": ([v2.RandomHorizontalFlip(1), *FLOAT], FLOAT, "In train, it always"),
    "blurred": (FLOAT, [v2.GaussianBlur(5, (2, 2)), *FLOAT], "In val, it always"),
    "upside down": ([*FLOAT, lambda x: x.flip(1)], FLOAT, "In train, it always"),
}
ALIKE = {
    "ImageNet": ([v2.RandomResizedCrop(32), v2.RandomHorizontalFlip()], EVALUATION),
    "CIFAR": ([v2.Resize((32, 32)), v2.Pad(8), v2.RandomCrop(32)], [v2.Resize((32, 32))]),
    "corners": ([GREY_BARS, v2.RandomRotation(40)], [GREY_BARS]),
    "two fills": ([GREY_BARS, v2.RandomCrop(32, padding=4)], [GREY_BARS]),
    "another size": ([GREY_BARS], [T.Letterbox(48, fill=114)]),
    "reflected": (
        [v2.Pad(9, padding_mode="reflect"), v2.RandomCrop(60)],
        [v2.Pad(5, padding_mode="reflect")],
    ),
    "flipped for testing": ([v2.RandomHorizontalFlip()], [v2.RandomHorizontalFlip(1)]),
    "policies": ([v2.TrivialAugmentWide(), v2.GaussianBlur(3), v2.ElasticTransform()], EVALUATION),
    "one function": (
        [v1.RandomResizedCrop(32), v1.ToTensor(), NORMALIZE],
        [lambda x: NORMALIZE(v1.functional.to_tensor(x.resize((32, 32))))],
    ),
    "to a multiple": ([v2.RandomCrop(32)], [T.PadToMultiple(32)]),
}


def mismatches(train, val):
    findings = diagnose({"train": train, "val": val}, PHOTOS)
    return [each.message for each in findings if each.code == "train-val-mismatch"]


@pytest.mark.parametrize("case", DIFFERENT)
def test_a_difference_is_named(case):
    train, val, words = DIFFERENT[case]
    (message,) = mismatches(v2.Compose(train), v2.Compose(val))
    assert words in message


@pytest.mark.parametrize("case", ALIKE)
def test_augmentation_and_crops_are_no_mismatch(case):
    assert mismatches(*map(v2.Compose, ALIKE[case])) == []


def test_the_fill_of_albumentations():
    def letterbox(fill, *more):
        return A.Compose([A.LongestMaxSize(32), A.PadIfNeeded(32, 32, fill=fill), *more])

    assert mismatches(letterbox(114, A.HorizontalFlip(), A.Rotate(p=1)), letterbox(114)) == []
    assert "different colours" in mismatches(letterbox(114), letterbox(0))[0]
