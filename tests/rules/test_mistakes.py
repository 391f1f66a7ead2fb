"""For each code, a case in which it fires and a near miss in which it does not."""

from functools import partial

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import vistx
from tests.helpers import noise, picture, write_images
from vistx import diagnose
from vistx import transforms as T
from vistx.models.unet import UNet
from vistx.rules.registry import RULES

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZE, TO_TENSOR = v1.Normalize(MEAN, STD), v1.ToTensor()
PHOTO = picture(60, 80)
GREY = PHOTO.convert("L")


def on_background(background, height=60, width=80):
    image = PIL.Image.new("RGB", (width, height), (background,) * 3)
    image.paste(picture(20, 20).point(lambda value: value // 4), (20, 20))
    return image


class OldStyle(v2.Transform):
    def _transform(self, inpt, params):
        return inpt


class NoParams(v2.Transform):
    def transform(self, inpt):
        return inpt


class NoInit(v2.Transform):
    def __init__(self):
        pass


class Forgetful(v2.Transform):
    def transform(self, inpt, params):
        inpt.rotate(3)


class Sound(v2.Transform):
    def transform(self, inpt, params):
        return inpt


def to_hwc(image):
    return torch.from_numpy(np.array(image))


def by_hand(image):
    return (image - 0.45) / 0.22


def pad_by_hand(fill):
    return lambda image: PIL.ImageOps.expand(image, 9, (fill,) * 3)


UNSCALED = [v2.ToImage(), v2.ToDtype(torch.float32)]
UNDO = [v1.Normalize([0] * 3, [1 / x for x in STD]), v1.Normalize([-x for x in MEAN], [1] * 3)]

# code, the steps that fire, the steps of the near miss, and the image
CASES = [
    ("step-failed", [v1.RandomCrop(70)], [v1.RandomCrop(60)], PHOTO),
    ("step-failed", [NORMALIZE, TO_TENSOR], [TO_TENSOR], PHOTO),
    ("no-effect", [np.array, v2.Resize(9), TO_TENSOR], [np.array, TO_TENSOR], PHOTO),
    ("step-failed", [NORMALIZE], [TO_TENSOR, NORMALIZE], PHOTO),
    (
        "step-failed",
        [TO_TENSOR, v2.Pad(60, padding_mode="reflect")],
        [TO_TENSOR, v2.Pad(59, padding_mode="reflect")],
        PHOTO,
    ),
    ("step-failed", [v2.RandomApply([v2.RandomCrop(70)], p=1)], [v2.RandomCrop(9)], PHOTO),
    *(
        ("bad-custom-step", [bad, TO_TENSOR], [Sound(), TO_TENSOR], PHOTO)
        for bad in (OldStyle(), NoParams(), NoInit(), Forgetful(), 224)
    ),
    ("bad-custom-step", [v1.ToTensor], [TO_TENSOR], PHOTO),
    ("bad-custom-step", [v1.RandomHorizontalFlip, TO_TENSOR], [np.array, np.float32], PHOTO),
    ("channel-mismatch", [TO_TENSOR, NORMALIZE], [TO_TENSOR, v1.Normalize([0.5], [0.5])], GREY),
    (
        "channel-mismatch",
        [TO_TENSOR, v2.Normalize(MEAN, STD)],
        [v2.RGB(), TO_TENSOR, NORMALIZE],
        GREY,
    ),
    ("value-range", [*UNSCALED, NORMALIZE], [*UNSCALED, v2.Normalize([124] * 3, [58] * 3)], PHOTO),
    ("value-range", [*UNSCALED, by_hand], [*UNSCALED, lambda x: x / 255, by_hand], PHOTO),
    ("value-range", [TO_TENSOR, v1.Normalize([124] * 3, [58] * 3)], UNSCALED, PHOTO),
    ("value-range", [TO_TENSOR, lambda x: x / 255, NORMALIZE], [TO_TENSOR, NORMALIZE], PHOTO),
    (
        "normalized-twice",
        [TO_TENSOR, NORMALIZE, NORMALIZE],
        [TO_TENSOR, NORMALIZE, *UNDO, NORMALIZE],
        PHOTO,
    ),
    (
        "normalized-twice",
        [TO_TENSOR, by_hand, NORMALIZE],
        [*UNSCALED, v1.Normalize(0, 255), NORMALIZE],
        PHOTO,
    ),
    (
        "color-after-normalize",
        [TO_TENSOR, NORMALIZE, v1.ColorJitter(0.2)],
        [TO_TENSOR, v1.ColorJitter(0.2), NORMALIZE, v1.GaussianBlur(3), v1.RandomErasing(1)],
        PHOTO,
    ),
    (
        "color-after-normalize",
        [TO_TENSOR, NORMALIZE, lambda x: F.adjust_brightness(x, 1.1)],
        [TO_TENSOR, by_hand, lambda x: x * 0.22 + 0.45],
        PHOTO,
    ),
    ("fill-seam", [v1.Pad(4)], [v1.Pad(4, fill=225)], on_background(230)),
    (
        "fill-seam",
        [v1.RandomRotation((20, 30)), T.Invert()],
        [T.RandomRotation(30, fill="border")],
        on_background(230),
    ),
    ("fill-seam", [pad_by_hand(0)], [pad_by_hand(230)], on_background(230)),
    ("fill-seam", [v2.Pad(4, fill=255)], [v2.Pad(4)], on_background(5)),
    (
        "fill-seam",
        [TO_TENSOR, NORMALIZE, v1.Pad(4)],
        [v1.Pad(4), v1.CenterCrop(50)],
        on_background(250),
    ),
    (
        "fill-seam",
        [v1.RandomCrop(80, 20)],
        [v1.RandomCrop(80, 20, padding_mode="edge")],
        on_background(230),
    ),
    ("fill-range", [TO_TENSOR, v2.Pad(2, fill=255)], [*UNSCALED, v2.Pad(2, fill=255)], PHOTO),
    (
        "fill-range",
        [TO_TENSOR, v2.Pad(2, fill=114), NORMALIZE],
        [TO_TENSOR, v2.Pad(2, fill=1)],
        PHOTO,
    ),
    ("silent-pad", [v1.CenterCrop(70)], [T.PadToSize(70), v1.CenterCrop(70)], PHOTO),
    ("no-effect", [np.array, v2.Resize(9)], [np.array, v2.ToImage(), v2.Resize(9)], PHOTO),
    ("no-effect", [v2.ToDtype(torch.float32)], [v2.RandomHorizontalFlip(0)], PHOTO),
    ("wrong-layout", [to_hwc, v2.Resize(50)], [to_hwc, T.ConvertHWCtoCHW(), v2.Resize(50)], PHOTO),
    ("aspect-distorted", [v1.Resize((64, 64))], [v1.Resize((32, 256))], picture(30, 250)),
    (
        "aspect-distorted",
        [lambda x: x.resize((64, 64))],
        [T.Letterbox((32, 256))],
        picture(30, 250),
    ),
    ("content-cropped", [v1.CenterCrop(40)], [v1.CenterCrop(56)], PHOTO),
    ("content-cropped", [lambda x: x.crop((0, 0, 30, 30))], [v1.RandomResizedCrop(9)], PHOTO),
    ("mostly-padding", [T.PadToSize(100)], [T.PadToSize(96)], PHOTO),
]


def codes(transform, images, model=None):
    return {finding.code for finding in diagnose(transform, images, model)}


def found(code, transform, images, model=None):
    (finding,) = (each for each in diagnose(transform, images, model) if each.code == code)
    return finding


@pytest.mark.parametrize(("code", "firing", "near_miss", "image"), CASES)
def test_steps(code, firing, near_miss, image):
    findings = diagnose(v1.Compose(firing), [image])
    grave = [each.code for each in findings if each.severity != "note"]
    assert grave == ([] if RULES[code].level == "note" else [code])
    finding = found(code, v1.Compose(firing), [image])
    assert (finding.images, finding.severity) == (["item 0"], RULES[code].level)
    if finding.fixed:
        assert not codes(finding.fixed, [image]) & {code, "step-failed"}

    findings = diagnose(v1.Compose(near_miss), [image])
    assert not [each for each in findings if each.code == code or each.severity != "note"]


def test_mixed_channels_name_the_odd_image():
    assert found("channel-mismatch", TO_TENSOR, [PHOTO, GREY, PHOTO]).images == ["item 1"]
    assert not codes(TO_TENSOR, [GREY, GREY])


def test_sizes_differ_is_an_error_only_where_a_loader_would_stack_them():
    images = [noise(3, 8, 8), noise(3, 8, 9), noise(3, 8, 8)]

    def severity(images):
        return found("sizes-differ", None, images).severity

    assert severity(DataLoader(images, 2)) == "error"
    assert severity(DataLoader(images, batch_sampler=[[0, 1], [2]])) == "error"
    assert severity(DataLoader(images, batch_sampler=[[0, 2], [1]])) == "note"
    assert severity(DataLoader(images, 2, collate_fn=vistx.pad_collate)) == "note"
    assert severity(DataLoader(images, 1)) == severity(images) == "note"
    assert not codes(v2.CenterCrop(8), DataLoader(images, 2))


@pytest.mark.parametrize(
    ("validation", "fires"),
    [
        ([TO_TENSOR, NORMALIZE], False),
        (
            [
                v1.Resize(70),
                v1.CenterCrop(60),
                v2.ToImage(),
                v2.ToDtype(torch.float32, True),
                NORMALIZE,
            ],
            False,
        ),
        ([TO_TENSOR], True),
        ([TO_TENSOR, v1.Normalize([0.5] * 3, [0.5] * 3)], True),
        ([v1.RandomInvert(1), TO_TENSOR, NORMALIZE], True),
        ([TO_TENSOR, lambda x: 1 - x, NORMALIZE], True),
        ([TO_TENSOR, lambda x: x.flip(0), NORMALIZE], True),
    ],
)
def test_train_val_mismatch(validation, fires):
    jitter = [
        v1.ColorJitter(0.4, 0.4),
        v1.RandomInvert(),
        v1.RandomGrayscale(0.95),
        v1.RandAugment(),
    ]
    train = v1.Compose(
        [v1.RandomResizedCrop(60), *jitter, TO_TENSOR, NORMALIZE, v1.RandomErasing()]
    )
    both = {"train": train, "val": v1.Compose(validation)}
    assert ("train-val-mismatch" in codes(both, [PHOTO])) == fires


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path, {"a/plain.png": (20, 30)})


def opencv_style(path):
    return np.array(PIL.Image.open(path).convert("RGB"))


def test_exif_ignored(root):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    picture(20, 30).save(root / "a/phone.jpg", exif=exif)
    for images in (ImageFolder(root), ImageFolder(root, loader=opencv_style), root):
        assert found("exif-ignored", None, images).images == ["a/phone.jpg"]
    for loader in (
        vistx.read_image,
        lambda path: PIL.ImageOps.exif_transpose(PIL.Image.open(path)),
    ):
        assert "exif-ignored" not in codes(None, ImageFolder(root, loader=loader))
    assert "exif-ignored" not in codes(None, vistx.load_images(root))


def test_alpha_dropped(root):
    logo = picture(20, 30).convert("RGBA")
    logo.save(root / "a/opaque.png")
    logo.paste((9, 99, 9, 0), (0, 0, 15, 15))
    logo.save(root / "a/logo.png")
    for images in (ImageFolder(root), ImageFolder(root, loader=opencv_style)):
        assert found("alpha-dropped", None, images).images == ["a/logo.png"]
    for loader in (vistx.read_image, vistx.read_tensor, lambda path: vistx.read_image(path)):
        assert "alpha-dropped" not in codes(None, ImageFolder(root, loader=loader))


def test_depth_clipped(root):
    for name, top in (("full", 2**16), ("twelve", 2**12), ("eight", 2**8)):
        values = np.random.default_rng(0).integers(top, size=(20, 30), dtype=np.uint16)
        PIL.Image.fromarray(values).save(root / f"a/{name}.png")

    def clipped(loader, transform=None):
        dataset = ImageFolder(root, transform, **({"loader": loader} if loader else {}))
        findings = (each for each in diagnose(None, dataset) if each.code == "depth-clipped")
        return sorted(name[2:-4] for each in findings for name in each.images)

    assert clipped(None) == ["full", "twelve"]
    assert clipped(vistx.read_image) == ["eight", "twelve"]
    assert clipped(partial(vistx.read_image, value_range=(0, 4095))) == ["full"]
    assert clipped(vistx.read_tensor, v2.ToDtype(torch.float32, True)) == ["eight", "twelve"]
    assert clipped(vistx.read_tensor, v2.ToDtype(torch.float32)) == []


def test_too_small():
    images = [noise(3, 10, 10), noise(3, 11, 11)]
    finding = found("too-small", None, images, vistx.FCN())
    assert (finding.images, "11×11" in finding.message) == (["item 0"], True)
    assert "too-small" not in codes(finding.fixed, images, vistx.FCN())


def test_size_multiple():
    images = [noise(3, 64, 96), noise(3, 350, 525)]
    finding = found("size-multiple", None, images, UNet())
    assert finding.images == ["item 1"]
    assert "size-multiple" not in codes(finding.fixed, images, UNet())
    assert "size-multiple" not in codes(None, images, vistx.FCN())


def test_padding_leak():
    images = [noise(3, 20, 20), noise(3, 30, 40)]
    assert found("padding-leak", None, images, vistx.FCN()).images == ["item 0"]
    for transform, dataset, model in (
        (None, images, nn.Conv2d(3, 4, 3)),
        (None, images, vistx.exact(vistx.FCN())),
        (None, DataLoader(images, 1), vistx.FCN()),
        (T.Letterbox(30), images, vistx.FCN()),
    ):
        assert "padding-leak" not in codes(transform, dataset, model)
