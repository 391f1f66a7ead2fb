"""Every image of an item is followed back to its files."""

import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torchvision import io
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

import vistx
from tests import datasets
from tests.datasets import MEAN, STD, Files
from tests.helpers import assert_same
from vistx import trace, watch
from vistx.analysis.dataset.editing import pipelines_for
from vistx.analysis.tracer import Tracer
from vistx.data.items import Items


def names(result):
    assert not result.record.unseen
    return [step.name for step in result.steps]


def files(result):
    return [Path(file).name for file in result.source_files]


def rgb(path):
    return PIL.Image.open(path).convert("RGB")


def test_a_pair_has_a_trace_for_each_image(photos):
    def make(self, path):
        sharp = TF.center_crop(rgb(path), 48)
        small = TF.resize(sharp, 12)
        return {"lq": TF.to_tensor(small), "gt": TF.to_tensor(sharp), "path": path}

    result = watch(Files(photos, make), 1)
    small, sharp = result.outputs['["lq"]'], result.outputs['["gt"]']
    assert list(result.outputs) == ['["lq"]', '["gt"]']
    assert names(small) == ["convert", "center_crop", "resize", "to_tensor"]
    assert names(sharp) == ["convert", "center_crop", "to_tensor"]
    assert small.steps[1] is sharp.steps[1]
    assert_same(small.output, result.item["lq"])
    assert_same(sharp.output, result.item["gt"])
    assert files(small) == files(sharp) == ["1.png"]


def test_the_two_halves_of_one_file(photos):
    def make(self, path):
        both = rgb(path)
        left, right = both.crop((0, 0, 30, 50)), both.crop((30, 0, 60, 50))
        return {"A": self.transform(left), "B": self.transform(right)}

    dataset = Files(photos, make, transform=v1.Compose([v1.Resize((32, 32)), v1.ToTensor()]))
    outputs = watch(dataset, 0).outputs
    assert list(outputs) == ['["A"]', '["B"]']
    for key, each in zip("AB", outputs.values(), strict=True):
        assert names(each) == ["convert", "crop", "Resize", "ToTensor"]
        assert_same(each.output, dataset[0][key])


class MultiCrop:
    def __init__(self, local_count):
        self.large = v1.Compose([v1.RandomResizedCrop(32), v1.ColorJitter(0.4), v1.ToTensor()])
        self.small = v1.Compose([v1.RandomResizedCrop(16), v1.RandomRotation(30), v1.ToTensor()])
        self.local_count = local_count

    def __call__(self, image):
        views = [self.large(image), self.large(image)]
        for _ in range(self.local_count):
            views.append(self.small(image))
        return views


@pytest.mark.parametrize("local_count", [0, 8, 40])
def test_any_number_of_views(photos, local_count):
    dataset = ImageFolder(photos / "photos", MultiCrop(local_count))
    result = watch(dataset, 2, seed=3)
    torch.manual_seed(3)
    views, _ = dataset[2]
    assert list(result.outputs) == [f"[0][{place}]" for place in range(len(views))]
    for place, each in enumerate(result.outputs.values()):
        second = "ColorJitter" if place < 2 else "RandomRotation"
        assert names(each) == ["RandomResizedCrop", second, "ToTensor"]
        assert_same(each.output, views[place])
        assert files(each) == ["2.png"]
        if place >= 2:
            assert torch.equal(each.mask, views[place].any(0))


def test_the_views_of_a_transform_that_is_run_directly(photos):
    transform, image = MultiCrop(3), rgb(photos / "photos/a/2.png")
    result = trace(transform, image, seed=5)
    torch.manual_seed(5)
    views = transform(image)
    assert list(result.outputs) == [f"[{place}]" for place in range(5)]
    for view, each in zip(views, result.outputs.values(), strict=True):
        assert_same(each.output, view)
    last = result.outputs["[4]"]
    assert [step.name for step in last.steps[0].inner][1] == "RandomRotation"
    assert torch.equal(last.mask, views[4].any(0))


def test_a_triplet_names_the_file_of_each_image(photos):
    def make(self, path):
        return tuple(self.transform(rgb(each)) for each in (path, self.paths[4], self.paths[5]))

    dataset = Files(photos, make, transform=v1.Compose([v1.CenterCrop(40), v1.ToTensor()]))
    outputs = watch(dataset, 1).outputs
    assert {path: files(each) for path, each in outputs.items()} == {
        "[0]": ["1.png"],
        "[1]": ["4.png"],
        "[2]": ["5.png"],
    }


@pytest.mark.parametrize("join", [torch.stack, torch.cat])
def test_frames_that_are_stacked_name_all_their_files(photos, join):
    def make(self, path):
        frames = [TF.to_tensor(TF.center_crop(rgb(each), 40)) for each in self.paths[1:5]]
        return join(frames), 0

    result = watch(Files(photos, make), 0)
    assert files(result) == ["1.png", "2.png", "3.png", "4.png"]
    assert [len(other) for other in result.steps[-1].joined] == [4, 4, 4]


def test_images_that_are_cropped_in_a_comprehension_keep_their_files(photos):
    def make(self, path):
        images = [cv2.imread(each) for each in (path, self.paths[3])]
        images = [image[5:45, 8:48] for image in images]
        return {name: image / 255 for name, image in zip("AB", images, strict=True)}

    outputs = watch(Files(photos, make), 1).outputs
    assert [files(each) for each in outputs.values()] == [["1.png"], ["3.png"]]
    assert [names(each) for each in outputs.values()] == [["your code"] * 2] * 2


def read_raw(path):
    with open(path, "rb") as file:
        numbers = np.fromfile(file, np.uint8)
    return numbers.reshape(30, 40, 3) / 255


def decode_with_opencv(path):
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)


def test_a_file_is_named_however_its_bytes_are_read(photos):
    raw = photos / "flow.raw"
    np.arange(30 * 40 * 3).astype(np.uint8).tofile(raw)
    dataset = Files(photos, lambda self, path: (decode_with_opencv(path), read_raw(raw)))
    assert [files(each) for each in watch(dataset, 1).outputs.values()] == [["1.png"], ["flow.raw"]]


def test_an_image_that_is_split_and_merged_is_still_one(photos):
    def make(self, path):
        blue, green, red = cv2.split(cv2.imread(path))
        return np.concatenate([cv2.merge([red, green // 2, blue])] * 2)

    result = watch(Files(photos, make), 1)
    assert not any(step.joined for step in result.steps)
    assert "concatenate" not in names(result)


def mosaic(self, path):
    canvas = np.full((100, 100, 3), 114, np.uint8)
    paths = [path, *self.paths[3:6]]
    for place, each in enumerate(paths):
        tile = cv2.resize(cv2.imread(each), (44, 40))
        top, left = 10 + 40 * (place // 2), 6 + 44 * (place % 2)
        canvas[top : top + 40, left : left + 44] = tile
    return canvas


def mixup(self, path):
    first, second = (TF.to_tensor(rgb(each).resize((40, 40))) for each in (path, self.paths[3]))
    weight = random.uniform(0.3, 0.7)
    return weight * first + (1 - weight) * second


def cutmix(self, path):
    first, second = (TF.to_tensor(rgb(each).resize((40, 40))) for each in (path, self.paths[3]))
    first[:, 5:15, 8:20] = second[:, 5:15, 8:20]
    return first


def through_a_matte(self, path):
    first, second = (cv2.imread(each)[:50, :60].astype(float) for each in (path, self.paths[3]))
    matte = np.linspace(-1, 1.2, 60).clip(0, 1)[:, None]
    return matte * first + (1 - matte) * second


def pasted_over_several_lines(self, path):
    canvas = np.ones((120, 90, 3), np.uint8) * 114
    for top, each in (0, path), (60, self.paths[3]):
        tile = cv2.imread(each)
        canvas[
            top : top + tile.shape[0], : tile.shape[1]
        ] = tile  # fmt: skip
    return canvas


def side_by_side(self, path):
    return np.hstack([cv2.imread(each)[:50] for each in (path, self.paths[3])])


def pasted_with_pillow(self, path):
    canvas = PIL.Image.new("RGB", (150, 70))
    canvas.paste(rgb(path), (0, 0))
    canvas.paste(rgb(self.paths[3]), (68, 0))
    return canvas


def blended_with_opencv(self, path):
    first, second = (cv2.imread(each)[:50, :60] for each in (path, self.paths[3]))
    return cv2.addWeighted(first, 0.6, second, 0.4, 0)


def albumentations_mosaic(self, path):
    others = [{"image": cv2.imread(each)} for each in self.paths[3:6]]
    transform = A.Compose([A.Mosaic(target_size=(64, 64), cell_shape=(40, 40), p=1)])
    return transform(image=cv2.imread(path), mosaic_metadata=others)["image"]


@pytest.mark.parametrize(
    ("make", "others"),
    [
        (mosaic, "345"),
        (albumentations_mosaic, "345"),
        (mixup, "3"),
        (cutmix, "3"),
        (through_a_matte, "3"),
        (pasted_over_several_lines, "3"),
        (side_by_side, "3"),
        (pasted_with_pillow, "3"),
        (blended_with_opencv, "3"),
    ],
)
def test_an_image_that_is_made_of_several_names_them_all_and_its_own_first(photos, make, others):
    result = watch(Files(photos, make), 1)
    assert files(result) == [f"{number}.png" for number in f"1{others}"]


def test_a_file_that_is_read_and_not_used_is_no_source(photos):
    def make(self, path):
        sample = {"image": cv2.imread(path), "spare": cv2.imread(self.paths[3])}
        return sample["image"][:, ::-1] / 255

    result = watch(Files(photos, make), 1)
    assert files(result) == ["1.png"]
    assert len(result.files) == 2


@pytest.mark.parametrize("style", [*datasets.STYLES, lambda root: Files(root, mosaic)])
def test_a_trace_crosses_processes(photos, style):
    result = watch(style(photos), 1)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.source_files == result.source_files
    for stage, same in zip(result.stages, copy.stages, strict=True):
        assert (same.name, same.where) == (stage.name, stage.where)
        assert same.targets.keys() == stage.targets.keys()
        np.testing.assert_array_equal(same.sample.values(), stage.sample.values())
        np.testing.assert_array_equal(same.mask, stage.mask)


def in_a_pool(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


LASTING_POOL = ThreadPoolExecutor(2)


def in_a_lasting_pool(work):
    return next(LASTING_POOL.map(lambda _: work(), [0]))


def in_a_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize("elsewhere", [in_a_pool, in_a_lasting_pool, in_a_thread])
def test_a_transform_that_runs_in_a_thread_is_seen(photos, elsewhere):
    def make(self, path):
        return elsewhere(lambda: self.transform(rgb(path))), 0

    normalize = v1.Normalize(MEAN, STD)
    steps = [v1.Resize((40, 40)), v1.ToTensor(), normalize, normalize]
    dataset = Files(photos, make, transform=v1.Compose(steps))
    for index in range(3):
        result = watch(dataset, index)
        assert names(result) == ["convert", "Resize", "ToTensor", "Normalize", "Normalize"]
        assert files(result) == [f"{index}.png"]
    assert [each.code for each in vistx.diagnose(None, dataset)] == ["normalized-twice"]


@pytest.mark.parametrize("read", [io.read_image, io.decode_image])
def test_the_compose_is_found_whatever_reads_the_file(photos, read):
    def make(self, path):
        return self.transform(read(path)), 0

    transform = v2.Compose([v2.CenterCrop(40), v2.ToDtype(torch.float32, scale=True)])
    dataset = Files(photos, make, transform=transform)
    (pipeline,) = pipelines_for(Items(dataset), None).values()
    assert [step.title for step in pipeline.steps] == ["CenterCrop", "ToDtype"]
    result = watch(dataset, 1)
    assert names(result) == ["CenterCrop", "ToDtype"]
    assert files(result) == ["1.png"]


class OnlyCallsSuper(ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)


ON_PIL = [
    v1.RandomResizedCrop(40),
    v1.RandomHorizontalFlip(),
    v1.RandomRotation(40),
    v2.RandomPerspective(p=0.8),
    v1.RandomCrop(90, pad_if_needed=True),
    v1.CenterCrop(80),
    v2.RandomZoomOut(side_range=(1, 2)),
    v1.ColorJitter(0.4, 0.4),
    v2.RandAugment(),
    v1.RandomApply([v1.Pad(5), v1.GaussianBlur(3)]),
    v2.RandomChoice([v2.Pad(3, fill=255), v2.Resize((20, 60))]),
    v1.Lambda(lambda image: image.rotate(20)),
    vistx.transforms.Letterbox(48),
]
ON_TENSORS = [
    v1.Normalize(MEAN, STD),
    v1.RandomErasing(),
    v1.Pad(4),
    v1.ColorJitter(0.4),
    v1.Lambda(lambda image: image / 255),
]


def tracer_of(dataset, seed):
    items = Items(dataset)
    return Tracer(items, pipelines_for(items, None)[""], seed)


def summary(findings):
    return [(each.code, each.severity, each.step, each.indices) for each in findings]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(ON_PIL), max_size=3),
    st.lists(st.sampled_from(ON_TENSORS), max_size=2),
    st.integers(0, 9),
)
def test_a_pipeline_gives_the_same_whether_it_is_run_or_watched(photos, first, then, seed):
    transform = v1.Compose([*first, v1.ToTensor(), *then])
    plain = ImageFolder(photos / "photos", transform)
    subclass = OnlyCallsSuper(photos / "photos", transform)
    direct, watching = tracer_of(plain, seed), tracer_of(subclass, seed)
    assert watching.items.is_watched
    assert not direct.items.is_watched

    for run, watched in zip(direct.trace(2).steps, watching.trace(2).steps, strict=True):
        assert np.array_equal(run.sample.values(), watched.sample.values())
        assert (run.mask is None) == (watched.mask is None)
        assert run.mask is None or torch.equal(run.mask, watched.mask)
        assert (run.number, run.normalizations) == (watched.number, watched.normalizations)
    expected = summary(vistx.diagnose(None, plain, seed=seed))
    assert summary(vistx.diagnose(None, subclass, seed=seed)) == expected


ALBUMENTATIONS = [
    lambda: A.PadIfNeeded(120, 120, p=0.5),
    lambda: A.RandomCrop(30, 30),
    lambda: A.Affine(rotate=(-30, 30), p=0.7),
    lambda: A.GaussNoise(),
    lambda: A.ChannelDropout(),
    lambda: A.OneOf([A.HorizontalFlip(), A.Sequential([A.Rotate(), A.Blur()]), A.Perspective()]),
    lambda: A.Sequential([A.Compose([A.VerticalFlip(), A.Rotate()]), A.Transpose()], p=0.6),
    lambda: A.SomeOf([A.HorizontalFlip(), A.VerticalFlip(), A.RandomGamma()], 2),
    lambda: A.Compose([A.RandomRotate90(), A.RandomBrightnessContrast()]),
]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(ALBUMENTATIONS), min_size=1, max_size=3), st.integers(0, 99))
def test_albumentations_draws_the_same_whether_it_is_run_or_watched(photos, makers, seed):
    def make(self, path):
        return self.transform(image=np.array(rgb(path)))["image"], 0

    transform = A.Compose([make_step() for make_step in makers])
    folder = Items(photos / "photos")
    direct = Tracer(folder, pipelines_for(folder, transform)[""], seed)
    watching = tracer_of(Files(photos, make, transform=transform), seed)
    for index in range(3):
        np.testing.assert_array_equal(direct.trace(index).output, watching.trace(index).output)
