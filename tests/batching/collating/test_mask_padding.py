"""Padding is never foreground, a picture is never a label mask, and a field keeps its kind."""

import io
from collections import namedtuple

import numpy as np
import PIL.Image
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, l1_loss
from torchvision.transforms.v2 import functional as F
from torchvision.tv_tensors import Image, Mask

from tests.helpers import ROOT, noise, picture
from vistx import PaddedBatch, VistxError, load_annotated, pad_collate

SIZES = [(20, 32), (30, 24)]


def blob(size, value, dtype=torch.uint8):
    mask = torch.zeros(size)
    mask[4:14, 5:17] = value
    return mask.to(dtype)


def collated(masks, key=None, **options):
    """The padded masks, and their values in the padding."""
    images = [torch.rand(3, *F.get_size(mask)) for mask in masks]
    if key is None:
        batch, padded = pad_collate(list(zip(images, masks, strict=True)), **options)
    else:
        samples = [{"image": x, key: mask} for x, mask in zip(images, masks, strict=True)]
        batch, padded = pad_collate(samples, **options).values()
    values = padded.data.double().reshape(batch.mask.shape)
    return padded, set(values[~batch.mask].tolist())


BINARY = [
    *((1, dtype) for dtype in (torch.bool, torch.uint8, torch.int8, torch.float16)),
    *((255, dtype) for dtype in (torch.uint8, torch.int16, torch.int64, torch.float32)),
    (65_535, torch.uint16),
    (0.7, torch.float32),
]


@pytest.mark.parametrize(("value", "dtype"), BINARY, ids=str)
@pytest.mark.parametrize("form", [Mask, torch.clone, lambda x: Mask(x[None])])
@pytest.mark.parametrize("key", [None, "mask"])
def test_a_binary_mask_gives_the_loss_of_its_zero_padded_self(value, dtype, form, key):
    white = max(value, 1)
    for values in (value, value), (0, value), (0, 0):
        masks = [blob(size, each, dtype) for size, each in zip(SIZES, values, strict=True)]
        padded, _ = collated([form(mask) for mask in masks], key)
        expected = [F.pad(x.float()[None], [0, 0, 32 - x.shape[1], 30 - len(x)]) for x in masks]
        logits = torch.linspace(-3, 3, 2 * 30 * 32)
        losses = [
            binary_cross_entropy_with_logits(logits, target.float().flatten() / white)
            for target in (padded.data, torch.stack(expected))
        ]
        assert losses[0] == losses[1] > 0


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG")
    return PIL.Image.open(file)


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image,
        lambda image: image.convert("1"),
        lambda image: image.convert("I"),
        lambda image: image.convert("F"),
        lambda image: image.convert("P"),
        lambda image: PIL.Image.fromarray(np.asarray(image).astype(np.uint16) * 257),
        lambda image: image.resize((2 * image.width, 2 * image.height), PIL.Image.BILINEAR),
        lambda image: image.point(lambda x: x or 128).crop((-3, 0, *image.size)),
        as_jpeg,
    ],
)
@pytest.mark.parametrize("key", [None, "mask"])
def test_a_black_and_white_file_is_padded_black(change, key):
    masks = [change(F.to_pil_image(blob(size, 255))) for size in SIZES]
    assert collated(masks, key)[1] == {0}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64])
@pytest.mark.parametrize("ids", [(2, 1), (0, 7), (255, 3), (1, 255), (255, 180), (254, 255)])
def test_class_masks_give_the_loss_of_their_real_pixels(dtype, ids):
    masks = [blob(size, each, dtype) for size, each in zip(SIZES, ids, strict=True)]
    padded, _ = collated([Mask(mask) for mask in masks])
    logits = torch.randn(2, 255, 30, 32, generator=torch.Generator().manual_seed(0))
    alone = 0
    for scores, mask in zip(logits, masks, strict=True):
        scores = scores[None, :, : len(mask), : mask.shape[1]]
        alone += cross_entropy(scores, mask[None].long(), ignore_index=255, reduction="sum")
    together = cross_entropy(logits, padded.long(), ignore_index=255, reduction="sum")
    torch.testing.assert_close(together, alone)


def test_two_classes_as_cross_entropy_takes_them_keep_their_ignore_index():
    masks = [torch.tensor([[0, 1]]), torch.tensor([[0, 0, 0]])]
    _, padded = pad_collate([(torch.rand(3, *mask.shape), mask) for mask in masks])
    assert padded.tolist() == [[[0, 1, 255]], [[0, 0, 0]]]


@pytest.mark.parametrize(
    ("value", "dtype"), [(3, torch.int8), (300, torch.int32), (-1, torch.int64)], ids=str
)
def test_masks_in_which_255_cannot_be_the_ignore_index_need_a_mask_fill(value, dtype):
    masks = [blob(size, value, dtype) for size in SIZES]
    with pytest.raises(VistxError, match=rf"255.*{dtype}.* {value}\b.*mask_fill"):
        collated(masks)
    assert collated(masks, mask_fill=-1)[1] == {-1}
    assert torch.equal(collated(masks[:1] * 2)[0], torch.stack(masks[:1] * 2))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32])
@pytest.mark.parametrize("value", [0, 1, 255, 9])
@pytest.mark.parametrize("mask_fill", [255, 0, 19])
def test_a_given_mask_fill_holds_whatever_the_values(dtype, value, mask_fill):
    masks = [blob(size, value, dtype) for size in SIZES]
    assert collated(masks, "mask", mask_fill=mask_fill)[1] == {mask_fill}
    assert collated([Mask(mask) for mask in masks], mask_fill=mask_fill)[1] == {mask_fill}


def test_the_fill_of_a_grey_image_does_not_reach_its_float_mask():
    pairs = [(torch.rand(1, *size), blob(size, 1, torch.float32)[None]) for size in SIZES]
    assert pad_collate(pairs, fill=1)[1].data.sum() == 2 * 120
    soft = [{"image": image, "mask": mask / 2} for image, mask in pairs]
    assert pad_collate(soft, fill=1)["mask"].data.sum() == 120


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "I", "F"])
@pytest.mark.parametrize("form", [lambda image: image, F.pil_to_tensor])
@pytest.mark.parametrize("fill", [0, 200])
def test_a_picture_paired_with_itself_has_no_loss(mode, form, fill):
    images = [form(picture(*size).convert(mode)) for size in SIZES]
    in_tuple = pad_collate([(image, image) for image in images], fill=fill)
    in_dict = pad_collate([{"input": image, "target": image} for image in images], fill=fill)
    for inputs, targets in in_tuple, in_dict.values():
        assert isinstance(targets, PaddedBatch)
        assert inputs.data.shape == targets.data.shape
        assert l1_loss(inputs.data.float(), targets.data.float()) == 0


def test_a_picture_of_another_mode_is_not_padded_white():
    pairs = [(picture(*size), picture(*size).convert("L")) for size in SIZES]
    assert pad_collate(pairs)[1][0, -1, -1] == 0
    assert not pad_collate([pair[::-1] for pair in pairs])[1].data[0, :, -1, -1].any()
    coloured = [{"image": image, "mask": image} for image, _ in pairs]
    assert not pad_collate(coloured)["mask"][0, :, -1, -1].any()


def test_class_ids_that_are_stored_like_their_grey_image_need_a_word():
    pairs = [(picture(*size).convert("L"), F.to_pil_image(blob(size, 3))) for size in SIZES]
    with pytest.raises(VistxError, match=r"field 1\b.*tv_tensors\.Mask.*mask_fill"):
        pad_collate(pairs)
    assert pad_collate(pairs, mask_fill=255)[1][0, -1, -1] == 255
    assert pad_collate([(x, Mask(y)) for x, y in pairs])[1][0, 0, -1, -1] == 255
    assert pad_collate([(x, Image(y)) for x, y in pairs])[1].data[0, 0, -1, -1] == 0


Instances = namedtuple("Instances", "image masks")


@pytest.mark.parametrize("counts", [(2, 2), (2, 3), (3, 3), (0, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
def test_instance_masks_are_listed_whatever_their_counts(counts, dtype):
    images = [noise(3, *size) for size in SIZES]
    masks = [torch.ones(n, *size, dtype=dtype) for n, size in zip(counts, SIZES, strict=True)]
    pairs = list(zip(images, masks, strict=True))
    fields = [
        pad_collate([{"image": x, "masks": y} for x, y in pairs])["masks"],
        pad_collate([{"image": x, "instances": Mask(y)} for x, y in pairs])["instances"],
        pad_collate([Instances(x, y) for x, y in pairs]).masks,
        *pad_collate([(x, Mask(y), torch.arange(len(y))) for x, y in pairs])[1:],
        *pad_collate([(x, torch.ones(len(y), 4), Mask(y)) for x, y in pairs])[1:],
    ]
    if counts != (1, 1) and dtype != torch.float32:  # which nothing tells from label masks
        fields.append(pad_collate([(x, Mask(y)) for x, y in pairs])[1])
    for field in fields:
        assert type(field) is list
        assert tuple(map(len, field)) == counts


def test_a_float_plane_for_each_class_is_stacked():
    planes = [Mask(torch.ones(4, *size)) for size in SIZES]
    _, padded = pad_collate([(noise(3, *size), x) for size, x in zip(SIZES, planes, strict=True)])
    assert padded.shape == (2, 4, 30, 32)
    assert padded.sum() == sum(each.sum() for each in planes)


def test_a_clips_label_mask_has_a_plane_for_each_frame():
    clips = [(noise(4, 3, *size), Mask(blob(size, 2).expand(4, *size))) for size in SIZES]
    masks = pad_collate(clips)[1]
    assert (masks.shape, masks[0, 0, -1, -1]) == ((2, 4, 30, 32), 255)


def test_the_targets_of_an_annotated_set():
    scenes = list(load_annotated(ROOT / "assets/samples/segmentation"))
    batch = pad_collate([{"image": image, **target} for image, target in scenes])
    assert batch["segmentation"][~batch["image"].mask].unique().tolist() == [255]
    image, target = load_annotated(ROOT / "assets/samples/detection")[0]
    batch = pad_collate([{"image": image, **target}] * 2)
    assert {type(batch[key]) for key in target} == {list}
