import copy
import dataclasses
import pickle
import warnings

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.helpers import assert_same, devices, noise, picture
from vistx import PaddedBatch, VistxError, pad_collate
from vistx._compat import tree_map
from vistx.batching.padded import PIXELS_IN_PLACE_TRANSFORMS

IMAGES = [noise(3, 5, 9, seed=1), noise(3, 8, 6, seed=2)]
FLOATS = [image / 255 for image in IMAGES]


@pytest.mark.parametrize("device", [*devices, "meta"])
def test_to(device):
    batch = pad_collate([picture(2, 3), picture(4, 1)]).to(device, torch.float32)
    assert (batch.data.dtype, batch.mask.device.type) == (torch.float32, device)
    assert (batch.sizes, batch.numel()) == ([(2, 3), (4, 1)], 30)


@pytest.mark.parametrize("place", [0, 1])
def test_copies_keep_the_sizes(place):
    batch = pad_collate([(image, image) for image in FLOATS])[place]
    doubled = dataclasses.replace(batch, data=batch.data * 2), tree_map(lambda x: x * 2, batch)
    for clone in copy.deepcopy(batch), pickle.loads(pickle.dumps(batch)), *doubled:
        assert (type(clone), clone.sizes, len(clone)) == (type(batch), batch.sizes, 2)
    for clone in doubled:
        assert_same(clone.unpad()[1], FLOATS[1] * 2)


def test_lightning_casts_it_and_finds_its_size():
    from lightning.pytorch.plugins import HalfPrecision
    from lightning.pytorch.utilities.data import extract_batch_size

    batch = pad_collate([(image, image) for image in FLOATS])
    first, second = HalfPrecision("bf16-true").convert_input(batch)
    assert {first.data.dtype, second.data.dtype, second[0].dtype} == {torch.bfloat16}
    assert (first.sizes, batch[0].data.dtype) == (batch[0].sizes, torch.float32)
    with warnings.catch_warnings(action="error"):
        assert extract_batch_size([first, torch.ones(2)]) == 2


ARGUMENTS = {
    v2.Normalize: ([0.1, 0.2, 0.3], [0.5, 0.6, 0.7]),
    v2.ToDtype: (torch.uint8, True),
    v2.ConvertImageDtype: (torch.float64,),
    v2.ColorJitter: (0.4, 0.4, 0.4, 0.2),
    v2.RandomPosterize: (2, 1),
    v2.RandomSolarize: (0.5, 1),
    v2.RandomAdjustSharpness: (3, 1),
    v2.GaussianBlur: (3,),
    v2.GaussianNoise: (0.1, 0),
    **dict.fromkeys([v2.RandomInvert, v2.RandomAutocontrast, v2.RandomEqualize], (1,)),
}


@pytest.mark.parametrize("kind", PIXELS_IN_PLACE_TRANSFORMS)
def test_a_transform_gives_each_image_what_it_gets_alone(kind):
    transform, labels = v2.Compose([kind(*ARGUMENTS.get(kind, ()))]), torch.tensor([0.0, 1.0])

    def seeded(*inputs):
        torch.manual_seed(0)
        return transform(*inputs)

    batch, same_labels = seeded(pad_collate(FLOATS, fill=1), labels)
    expected = pad_collate([seeded(tv_tensors.Image(image)) for image in FLOATS], fill=1)
    assert (type(batch), type(batch.data), batch.sizes) == (
        PaddedBatch,
        torch.Tensor,
        expected.sizes,
    )
    assert_same(batch.data, expected.data)
    assert same_labels is labels


@pytest.mark.parametrize(
    "transform",
    [
        v2.MixUp(num_classes=2),
        v2.CutMix(num_classes=2),
        v2.RandomHorizontalFlip(p=0),
        v2.Resize(4),
        v2.RandomErasing(),
        v2.RandAugment(),
    ],
)
def test_a_transform_that_moves_pixels_is_refused(transform):
    with pytest.raises(VistxError, match=f"{type(transform).__name__}.*PaddedBatch.*pad_collate"):
        transform(pad_collate(FLOATS), torch.tensor([0, 1]))


def test_a_transform_does_not_guess_which_batch_holds_the_images():
    batch = pad_collate([{"image": image, "depth": image[:1]} for image in FLOATS])
    with pytest.raises(VistxError, match=r"ColorJitter.*PaddedBatch.*\b2$"):
        v2.ColorJitter(0.5)(batch)


def test_a_lambda_gets_the_whole_batch():
    batch = v2.Lambda(lambda batch: batch.to(torch.float64))(pad_collate(IMAGES))
    assert (type(batch), batch.data.dtype) == (PaddedBatch, torch.float64)
