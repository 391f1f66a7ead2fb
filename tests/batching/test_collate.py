from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from tests.helpers import assert_same, dtypes, noise, picture, sizes, write_images
from vistx import BucketBatchSampler, PaddedBatch, VistxError, image_sizes, pad_collate


@given(st.lists(sizes, min_size=1, max_size=5), dtypes, st.integers(1, 9), st.integers(0, 3))
def test_matches_numpy_padding(shapes, dtype, multiple, leading):
    images = [noise(*[2] * leading, *size, dtype=dtype) for size in shapes]
    batch = pad_collate(images, multiple=multiple)
    height, width = (
        int(np.ceil(max(side) / multiple)) * multiple for side in zip(*shapes, strict=True)
    )
    expected = np.stack(
        [
            np.pad(image.numpy(), [(0, 0)] * leading + [(0, height - h), (0, width - w)])
            for image, (h, w) in zip(images, shapes, strict=True)
        ]
    )
    np.testing.assert_array_equal(batch.data.numpy(), expected, strict=True)
    np.testing.assert_array_equal(
        batch.mask, expected.reshape(len(shapes), -1, height, width)[:, 0] > 0
    )
    assert batch.sizes == shapes
    for restored, image in zip(batch.unpad(), images, strict=True):
        assert_same(restored, image)


def test_fill_for_each_channel_and_gradients():
    small = torch.ones(3, 1, 1, requires_grad=True)
    batch = pad_collate([small, torch.ones(3, 2, 2)], fill=(-1, 0.5, 2))
    batch.data.sum().backward()
    assert batch.data[0, :, 1, 1].tolist() == [-1, 0.5, 2]
    assert small.grad.flatten().tolist() == [1, 1, 1]


def test_targets():
    def sample(size, label):
        boxes = tv_tensors.BoundingBoxes([[0, 0, 1, 1]], format="XYXY", canvas_size=size)
        mask = torch.full(size, label, dtype=torch.uint8)
        onehot = torch.eye(3)[label]
        return (
            picture(*size),
            label,
            onehot,
            tv_tensors.Mask(mask),
            mask.long(),
            boxes,
            {"id": label},
        )

    samples = [sample((1, 2), 1), sample((2, 3), 2)]
    _, labels, onehots, masks, plain_masks, boxes, extras = pad_collate(samples, fill=9)
    assert_same(labels, torch.tensor([1, 2]))
    assert_same(onehots, torch.eye(3)[1:])
    assert masks.tolist() == plain_masks.tolist() == [[[1, 1, 255], [255] * 3], [[2] * 3] * 2]
    assert [id(each) for each in boxes] == [id(sample[5]) for sample in samples]
    assert extras == [{"id": 1}, {"id": 2}]
    assert pad_collate([(s[0], s[4]) for s in samples], mask_fill=-100)[1][0, 1, 0] == -100


def test_in_a_data_loader_with_workers(tmp_path):
    files = {f"{'ab'[i % 2]}/{i}.png": (5 + 3 * i, 40 - 2 * i) for i in range(9)}
    dataset = ImageFolder(write_images(tmp_path, files), v2.PILToTensor())
    sampler = BucketBatchSampler(image_sizes(dataset), 4)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=pad_collate, num_workers=2)
    assert len(loader) == 3
    for (batch, labels), indices in zip(loader, sampler.plan.batches, strict=True):
        assert labels.tolist() == [dataset.targets[i] for i in indices]
        for image, index in zip(batch.unpad(), indices, strict=True):
            assert_same(image, dataset[index][0])


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "pad_collate.*none"),
        ([noise(3, 2, 2), noise(1, 2, 2)], {}, r"\(1, 2, 2\) torch.uint8.*\b1$"),
        ([noise(3, 2, 2), torch.ones(3, 2, 2)], {}, r"uint8.*float32.*\b1$"),
        (["a.png"], {}, r"\bstr\b.*\b0$"),
        ([(noise(3, 2, 2), 1), (noise(3, 2, 2),)], {}, r"\b2\b.*\[0, 1\].*\[0\].*\b1$"),
        ([{"image": noise(3, 2, 2)}, {"img": noise(3, 2, 2)}], {}, r"\['image'\].*\['img'\].*\b1$"),
        ([{"path": "a.png", "label": 1}], {}, r"\bstr, int$"),
        ([{"image": np.ones((2, 2, 3)), "mask": noise(2, 2)}], {}, r"\bndarray\b"),
        ([(picture(2, 2), picture(3, 3).convert("L"))], {}, r"mask.*\(2, 2\).*\(3, 3\)"),
        ([(noise(3, 2, 2), "abc")], {"sequences": [1]}, "sequence 1 .*'abc'"),
        ([{"image": noise(3, 2, 2)}], {"sequences": "text"}, r"sequences.*\['image'\].*'text'"),
        ([noise(3, 2, 2)], {"fill": -1}, "^fill.*torch.uint8.*-1"),
        ([noise(3, 2, 2)], {"fill": (1, 2)}, r"^fill.*\(1, 2\)"),
        ([noise(3, 2, 2)], {"multiple": 0}, "multiple"),
        ([(noise(3, 2, 2), tv_tensors.Mask(noise(3, 3)))], {}, r"mask.*\(2, 2\).*\(3, 3\)"),
        ([(noise(3, 2, 2), tv_tensors.Mask(noise(2, 2)))], {"mask_fill": -100}, "mask_fill"),
    ],
)
def test_bad_input(samples, options, message):
    with pytest.raises(VistxError, match=message):
        pad_collate(samples, **options)


def test_targets_of_boxes_are_listed_even_when_their_counts_agree():
    masks = tv_tensors.Mask(torch.ones(2, 5, 6, dtype=torch.uint8))
    sample = noise(3, 5, 6), torch.rand(2, 4), torch.tensor([1, 2]), masks, 7
    _, *of_boxes, labels = pad_collate([sample, sample])
    assert [type(column) for column in of_boxes] == [list] * 3
    assert labels.tolist() == [7, 7]


SIZES = [(6, 9), (8, 5)]
Pair = namedtuple("Pair", "name image label")


@dataclass(frozen=True)
class Record:
    name: str
    image: torch.Tensor
    label: int


@pytest.mark.parametrize("kind", [dict, Pair, Record])
def test_a_batch_is_what_its_samples_are(kind):
    samples = [kind(name=f"{n}.png", image=noise(3, *x), label=n) for n, x in enumerate(SIZES)]
    [batch] = DataLoader(samples, 2, collate_fn=pad_collate)
    assert type(batch) is kind
    fields = batch if kind is dict else {key: getattr(batch, key) for key in Pair._fields}
    assert list(fields) == ["name", "image", "label"]
    assert (fields["name"], fields["label"].tolist()) == (["0.png", "1.png"], [0, 1])
    assert_same(fields["image"].unpad()[1], noise(3, 8, 5))


@given(st.lists(st.tuples(sizes, st.integers(0, 3)), min_size=1, max_size=3), st.booleans())
def test_each_field_becomes_the_same_kind_in_every_batch(drawn, is_typed):
    def sample(size, count):
        height, width = size[0] + 4, size[1] + 4
        mask, boxes = noise(height, width), torch.ones(count, 4)
        if is_typed:
            mask = tv_tensors.Mask(mask)
            boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(height, width))
        return {
            "mask": mask,
            "boxes": boxes,
            "image": torch.ones(3, height, width),
            "larger": torch.ones(3, 2 * height, 2 * width),
            "depth": torch.ones(1, height, width),
            "labels": torch.arange(count),
            "masks": torch.ones(count, height, width, dtype=torch.uint8),
            "keypoints": torch.ones(count, 17, 3),
            "caption": "two cats",
            "nothing": None,
        }

    samples = [sample(*each) for each in drawn]
    batch = pad_collate(samples, fill=(1, 2, 3))
    for key, field in batch.items():
        column = [sample[key] for sample in samples]
        if key in ("image", "larger", "depth"):
            assert type(field) is PaddedBatch, key
            assert all(map(torch.equal, field.unpad(), column))
        elif key == "mask":
            assert field.shape == batch["image"].mask.shape
            assert (field[~batch["image"].mask] == 255).all()
            assert (
                field[batch["image"].mask].tolist()
                == torch.cat([x.flatten() for x in column]).tolist()
            )
        else:
            assert type(field) is list, key
            assert list(map(id, field)) == list(map(id, column))


def test_pil_images_are_told_from_pil_label_masks():
    def sample(size):
        grey = PIL.Image.new("L", size[::-1], 7)
        return {"annotation": grey, "left": picture(*size), "right": picture(*size), "mask": grey}

    batch = pad_collate(list(map(sample, SIZES)))
    assert batch["left"].sizes == batch["right"].sizes == SIZES
    assert batch["mask"].unique().tolist() == batch["annotation"].unique().tolist() == [7, 255]


def test_a_tuples_further_image_is_padded_and_still_a_list():
    pairs = [(torch.rand(3, *size), torch.rand(3, 2 * size[0], 2 * size[1])) for size in SIZES]
    [(_, targets)] = DataLoader(pairs, 2, collate_fn=pad_collate, num_workers=1)
    assert isinstance(targets, PaddedBatch)
    assert isinstance(targets, list)
    assert targets.data.shape == (2, 3, 16, 18)
    for target, (_, expected) in zip(targets, pairs, strict=True):
        assert_same(target, expected)


def test_views_of_one_image():
    views = [(noise(3, *size), noise(3, *size[::-1])) for size in SIZES]
    (first, second), labels = pad_collate([(each, 1) for each in views])
    assert (first.sizes, second.sizes, labels.tolist()) == (SIZES, [(9, 6), (5, 8)], [1, 1])
    named = pad_collate([{"image": each[0], "views": each} for each in views])["views"]
    assert [batch.sizes for batch in named] == [first.sizes, second.sizes]


@pytest.mark.parametrize("texts", [([3, 1, 2], [4]), ([1, 2], [3, 4]), ([], [5])])
@pytest.mark.parametrize("form", [list, torch.tensor, np.array])
def test_sequences_come_with_their_lengths(texts, form):
    samples = [Pair("", noise(1, *x), form(text)) for x, text in zip(SIZES, texts, strict=True)]
    for name in "label", 2:
        data, lengths = pad_collate(samples, sequences=[name]).label
        assert [row[:n].tolist() for row, n in zip(data, lengths, strict=True)] == list(texts)
        assert data.dtype == torch.int64


def test_a_batch_that_cannot_fit_is_refused_with_its_sizes():
    images = [noise(3, 4, 4 + n) for n in range(9)] + [noise(3, 10**6, 1), noise(3, 1, 10**6)]
    message = r"11×3×1000000×1000000 .*33,000.0 GB.* \(1000000, 1\), \(1, 1000000\), \(4, 4\)"
    with pytest.raises(VistxError, match=message):
        pad_collate(images)


def test_a_padding_mask_is_not_padded_with_the_ignore_index():
    samples = [{"pixel_values": noise(3, *x), "pixel_mask": torch.ones(x).long()} for x in SIZES]
    batch = pad_collate(samples)
    assert_same(batch["pixel_mask"], batch["pixel_values"].mask.long())


def test_the_image_is_found_beside_a_matrix_and_a_grey_label_mask():
    def sample(size):
        grey = PIL.Image.new("L", size[::-1], 7)
        return {"K": torch.eye(3), "label": grey, "image": grey}

    batch = pad_collate(list(map(sample, SIZES)))
    assert (batch["image"].sizes, batch["label"].unique().tolist()) == (SIZES, [7, 255])


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_vector_beside_boxes_is_listed_whatever_their_number(count):
    sample = {"image": noise(3, 6, 9), "boxes": torch.ones(count, 4), "size": torch.tensor([6, 9])}
    batch = pad_collate([sample | {"mask": noise(1, 6, 9), "gt_masks": noise(count, 6, 9)}] * 2)
    assert (type(batch["size"]), type(batch["gt_masks"])) == (list, list)
    assert batch["mask"].shape == (2, 1, 6, 9)


def test_what_a_tuple_listed_can_still_be_used_as_a_list():
    maps = [tv_tensors.Image(torch.rand(1, *size)) for size in SIZES[:1] * 2]
    _, listed = pad_collate([(noise(3, 6, 9), each) for each in maps], multiple=8)
    assert list(map(id, listed)) == list(map(id, maps))
    assert_same(torch.stack(v2.CenterCrop(4)(listed)), v2.CenterCrop(4)(torch.stack(maps)))
    assert listed.to(torch.float64)[0].view(-1).dtype == torch.float64
