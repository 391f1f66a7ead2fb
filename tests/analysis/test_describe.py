import json
from collections import Counter

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import vistx
from tests.helpers import ROOT, noise, sizes, write_images

FILES = {"cat/1.png": (10, 30), "cat/2.png": (25, 8), "dog/1.png": (12, 12)}


def assert_of(description, arrays):
    """`arrays` are (H, W, C), in 0..255."""
    values = np.concatenate([np.reshape(x, (-1, np.shape(x)[-1])) for x in arrays]) / 255
    np.testing.assert_allclose(description.mean, values.mean(0), atol=1e-5)
    np.testing.assert_allclose(description.std, values.std(0), atol=1e-5)


@given(st.lists(sizes, min_size=1, max_size=4), st.sampled_from([1, 3]), st.integers(0, 9))
@settings(max_examples=20)
def test_padding_and_normalize_change_nothing(shapes, channels, pad):
    images = [noise(channels, *size, seed=seed) for seed, size in enumerate(shapes)]
    to_floats = v2.ToDtype(torch.float32, scale=True)
    transform = v2.Compose([v2.Pad(pad, 77), to_floats, v2.Normalize([0.4], [0.2])])
    found = vistx.describe(images, transform)
    assert_of(found, [image.permute(1, 2, 0).numpy() for image in images])
    assert found.sizes == [(height + 2 * pad, width + 2 * pad) for height, width in shapes]


class Own(ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return {"image": torch.from_numpy(np.array(image)).permute(2, 0, 1).float(), "label": label}


def with_albumentations(folder):
    import albumentations as A

    augment = A.Compose([A.PadIfNeeded(40, 40), A.Normalize()])
    return ImageFolder(folder, lambda image: augment(image=np.array(image))["image"])


@pytest.mark.parametrize(
    "make",
    [
        str,
        lambda folder: ImageFolder(folder, v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.5)])),
        lambda folder: torch.utils.data.DataLoader(ImageFolder(folder, v1.ToTensor())),
        Own,
        with_albumentations,
    ],
)
def test_any_source_gives_the_figures_of_its_files(tmp_path, make):
    found = vistx.describe(make(write_images(tmp_path, FILES)))
    assert (found.count, found.class_counts) == (3, {"cat": 2, "dog": 1})
    assert_of(found, [PIL.Image.open(tmp_path / name) for name in FILES])


def test_objects_are_counted_by_class():
    folder = ROOT / "assets/samples/detection"
    coco = json.loads((folder / "annotations.json").read_text())
    names = {each["id"]: each["name"] for each in coco["categories"]}
    counts = Counter(names[each["category_id"]] for each in coco["annotations"])
    assert vistx.describe(folder).class_counts == counts


def test_what_is_left_out_is_said(tmp_path):
    write_images(tmp_path, FILES)
    (tmp_path / "dog/1.png").write_bytes((tmp_path / "dog/1.png").read_bytes()[:200])
    with pytest.warns(UserWarning, match=r"^1 image .* dog/1\.png"):
        found = vistx.describe(tmp_path)
    assert (found.count, found.sizes, len(found.skipped)) == (2, [(10, 30), (25, 8)], 1)


def test_a_sample_and_bad_input():
    assert vistx.describe([noise(3, 4, 4)] * 9, limit=2).count == 2
    with pytest.raises(vistx.VistxError, match=r"channels.*\[3, 4\]"):
        vistx.describe([noise(3, 5, 5), noise(4, 5, 5)])
    with pytest.raises(vistx.VistxError, match="got none"):
        vistx.describe([torch.full((3, 5, 5), torch.nan)])


def test_a_step_after_normalize_hides_nothing_and_an_unseen_one_is_warned_of():
    images, to_floats = [noise(3, 9, 9)], v2.ToDtype(torch.float32, scale=True)
    hidden = v2.Compose([to_floats, v2.Normalize([0.5], [0.2]), lambda x: x.tanh()])
    assert_of(vistx.describe(images, hidden), [images[0].permute(1, 2, 0).numpy()])
    with pytest.warns(UserWarning, match="not from 0 to 1"):
        vistx.describe(images, v2.Compose([to_floats, lambda x: (6 * x - 3).tanh()]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_sparse_values_up_to_255_are_those_of_8_bits(dtype):
    image = torch.zeros(1, 20, 20)
    image[0, 0, :2] = 255
    with pytest.warns(UserWarning, match="^1 image .*NaN"):
        found = vistx.describe([image.to(dtype), image * torch.nan])
    assert_of(found, [image.permute(1, 2, 0).numpy()])
