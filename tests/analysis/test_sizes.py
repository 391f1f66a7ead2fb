from functools import partial

import PIL.Image
import PIL.ImageFile
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from tests.analysis.steps import side, spatial_steps
from tests.helpers import noise, picture, write_images
from vistx import VistxError, image_sizes, load_images, read_clip, read_image, trace
from vistx.analysis.sizes import Sizer, size_rule


@pytest.fixture
def folder(tmp_path):
    """ImageFolder has 10 before 2, and leaves the turned photo on its side."""
    write_images(tmp_path, {"a/2.png": (20, 30), "a/10.png": (50, 12), "b/1.png": (33, 33)})
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    picture(10, 40).save(tmp_path / "b" / "turned.jpg", exif=exif)
    return tmp_path


def loaded_sizes(dataset):
    samples = (dataset[i] for i in range(len(dataset)))
    return [tuple(F.get_size(s[0] if isinstance(s, tuple) else s)) for s in samples]


@pytest.mark.parametrize("api", [v1, v2])
@settings(max_examples=150)
@given(data=st.data(), size=st.tuples(side, side))
def test_size_rules_agree_with_running_the_steps(api, data, size):
    steps = data.draw(st.lists(spatial_steps(api).filter(size_rule), min_size=1, max_size=3))
    output = trace(api.Compose(steps), picture(*size)).output
    assume(output is not None)
    assert Sizer(steps).size_after(size) == output.size[::-1]


def test_headers_are_enough_for_known_loaders_and_steps(folder, monkeypatch):
    transform = v1.Compose([v1.Resize(16), v1.RandAugment(), v1.Pad((1, 2)), v1.ToTensor()])
    plain = ImageFolder(folder, transform)
    datasets = [
        plain,
        ImageFolder(folder, transform, loader=partial(read_image, mode="L")),
        ImageFolder(folder),
        Subset(Subset(plain, [3, 0, 1]), torch.tensor([2, 0])),
        ConcatDataset([plain, load_images(folder, transform=v2.Pad(9))]),
    ]
    expected = list(map(loaded_sizes, datasets))
    monkeypatch.delattr(PIL.ImageFile.ImageFile, "load_prepare")
    assert list(map(image_sizes, datasets)) == expected
    assert image_sizes(DataLoader(plain)) == expected[0]


@pytest.mark.filterwarnings("error")
def test_anything_else_is_decoded(folder):
    class Turned(ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0].rotate(90, expand=True), 0

    for dataset in [
        Turned(folder),
        ImageFolder(folder, lambda image: image.reduce(2)),
        ImageFolder(folder, loader=lambda path: read_image(path).reduce(3)),
        [picture(3, 4), noise(3, 5, 6)],
    ]:
        assert image_sizes(dataset) == loaded_sizes(dataset)


def test_a_given_transform_replaces_the_folders_own(folder):
    assert image_sizes(ImageFolder(folder, v2.Pad(50)), v2.Pad(1))[0] == (52, 14)
    assert (
        image_sizes(folder, v2.Pad(1))[0]
        == image_sizes([folder / "a/2.png"], v2.Pad(1))[0]
        == (22, 32)
    )


@pytest.mark.parametrize("step", [v2.RandomResize(8, 64), v2.RandomRotation(45, expand=True)])
def test_random_sizes_are_called_an_estimate(folder, step):
    state = torch.get_rng_state()
    with pytest.warns(UserWarning, match="estimate"):
        assert image_sizes(folder, step) == image_sizes(folder, step)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_failure_names_the_file(folder):
    with pytest.raises(VistxError, match=r"a/10\.png \(index 1\).*RandomCrop"):
        image_sizes(folder, v2.RandomCrop(15))
    with pytest.raises(VistxError, match=r"missing\.png"):
        image_sizes([folder / "missing.png", folder / "a/2.png"])


def test_a_clip_has_the_size_of_its_frames(tmp_path):
    first, second = picture(12, 20), picture(12, 20, seed=1)
    first.save(tmp_path / "clip.gif", save_all=True, append_images=[second])
    assert image_sizes(load_images(tmp_path, loader=read_clip)) == [(12, 20)]


def test_a_listed_file_is_never_passed_over(tmp_path):
    write_images(tmp_path, {"a.png": (4, 5), "._a.png": (4, 5)})
    with pytest.raises(VistxError, match=r"\._a\.png"):
        image_sizes([tmp_path / "._a.png", tmp_path / "a.png"])
