"""An array that holds the whole dataset is neither copied nor taken for an item's input."""

import tracemalloc

import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import Dataset
from torchvision.transforms import v2

import vistx
from tests.helpers import assert_same, picture

COUNT = 8000  # images of 32x32x3, which make 25 MB


@pytest.fixture(scope="module")
def array():
    return np.random.default_rng(0).integers(1, 256, (COUNT, 32, 32, 3), np.uint8)


@pytest.fixture(scope="module")
def file(array, tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "data.npy"
    np.save(path, array)
    torch.save(torch.from_numpy(array).permute(0, 3, 1, 2), path.with_suffix(".pt"))
    return path


class Held(Dataset):
    def __init__(self, data, take):
        self.data, self.take = data, take
        self.transform = v2.Compose([v2.ToImage(), v2.CenterCrop(40)])

    def __len__(self):
        return 4

    def __getitem__(self, index):
        data = self.data
        image = self.take(data, index)
        return self.transform(image), index


class LikeH5:
    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, index):
        return self._array[index].copy()

    def __array__(self, *args, **kwargs):
        raise AssertionError("the whole file is read")


class Mixer:
    def __call__(self, image, others):
        return np.maximum(image, others[0].min())


def mapped(path, index):
    data = np.load(path, mmap_mode="r")
    return np.array(data[index])


def mapped_by_torch(path, index):
    data = torch.load(path, mmap=True)
    return data[index]


def through_views(data, index):
    tensor = torch.from_numpy(data)
    planes = tensor.permute(0, 3, 1, 2)
    return planes[index]


def plain(data, index):
    return data[index]


WAYS = {
    "array": (lambda x, _: x, plain),
    "list": (lambda x, _: list(x), plain),
    "list of stacks": (lambda x, _: np.split(x, 4), lambda data, n: data[0][n]),
    "dict": (lambda x, _: {"images": x}, lambda data, n: data["images"][n]),
    "rows": (lambda x, _: x.reshape(COUNT, -1), lambda data, n: data[n].reshape(32, 32, 3)),
    "slide": (lambda x, _: x.reshape(-1, 32, 3), lambda data, n: data[32 * n : 32 * n + 32]),
    "clips": (lambda x, _: x.reshape(-1, 8, 32, 32, 3), lambda data, n: Mixer()(data[0, n], data)),
    "step's list": (lambda x, _: list(x), lambda data, n: Mixer()(data[n], data)),
    "take": (lambda x, _: x, lambda data, n: np.take(data, n, axis=0)),
    "PIL": (lambda x, _: x, lambda data, n: PIL.Image.fromarray(data[n])),
    "tensor": (lambda x, _: torch.from_numpy(x).permute(0, 3, 1, 2), plain),
    "views": (lambda x, _: x, through_views),
    "memory map": (lambda _, path: np.load(path, mmap_mode="r"), lambda data, n: data[n].copy()),
    "mapped for each item": (lambda _, path: path, mapped),
    "mapped by torch": (lambda _, path: path.with_suffix(".pt"), mapped_by_torch),
    "h5": (lambda x, _: LikeH5(x), plain),
}


@pytest.fixture
def check_memory(monkeypatch, array):
    """NumPy reports its memory to tracemalloc, and torch does not."""
    clone = torch.Tensor.clone

    def small_clone(tensor, **options):
        cloned.append(tensor.nbytes)
        return clone(tensor, **options)

    def check(function):
        function()  # which fills caches
        tracemalloc.start()
        try:
            result = function()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert max([peak, *cloned]) < array.nbytes / 10
        return result

    cloned = []
    monkeypatch.setattr(torch.Tensor, "clone", small_clone)
    return check


@pytest.mark.parametrize("way", WAYS)
def test_an_item_costs_its_own_size(way, array, file, check_memory):
    hold, take = WAYS[way]
    dataset = Held(hold(array, file), take)
    trace = check_memory(lambda: vistx.watch(dataset, 1))
    assert (trace.input.sample.size, trace.record.unseen) == ((32, 32), "")
    assert_same(trace.output, dataset[1][0])
    assert trace.mask.sum() == 32 * 32
    assert "silent-pad" in [finding.code for finding in vistx.diagnose(None, dataset)]


@pytest.mark.parametrize("count", [6, 300])
@pytest.mark.parametrize("flips_mask", [True, False])
def test_a_mask_that_is_left_behind_is_found_in_arrays_of_any_size(count, flips_mask):
    class Scenes(Held):
        def __getitem__(self, index):
            images, masks = self.data
            image, mask = images[index], masks[index]
            image = image[:, ::-1].copy()
            if flips_mask:
                mask = mask[:, ::-1].copy()
            return torch.from_numpy(image).permute(2, 0, 1) / 255, torch.from_numpy(mask).long()

    images = np.tile(picture(9, 9).resize((64, 64)), (count, 1, 1, 1))
    dataset = Scenes((images, (images[..., 0] > 128).astype(np.uint8)), None)
    codes = [finding.code for finding in vistx.diagnose(None, dataset)]
    assert codes == ([] if flips_mask else ["label-misaligned"])


def test_an_item_that_fails_costs_no_more(array, check_memory):
    dataset = Held(array, lambda data, n: data[n + COUNT])
    [finding] = check_memory(lambda: vistx.diagnose(None, dataset))
    assert "IndexError" in finding.message


def test_a_large_image_that_is_used_whole_keeps_its_steps():
    def darken(clips, index):
        clip = clips[0]
        clip = clip.flip(-1) / 255
        clip *= 0.5
        return clip

    clip = torch.randint(256, (8, 3, 400, 400), dtype=torch.uint8)
    dataset = Held([clip], darken)
    dataset.transform = v2.Identity()
    trace = vistx.watch(dataset, 0)
    assert_same(trace.input.output, clip)
    assert [step.output.max().item() for step in trace.steps[:2]] == [1, 0.5]


def test_a_large_canvas_is_followed_back_to_what_is_pasted_on_it():
    def paste(photo, index):
        canvas = np.zeros((2100, 2100), np.uint8)
        canvas[:1500, :1500] = photo
        return canvas

    photo = np.random.default_rng(0).integers(1, 256, (1500, 1500), np.uint8)
    assert vistx.watch(Held(photo, paste), 0).input.sample.size == (1500, 1500)
