import cProfile
import gc
import io
import pstats
import random
import sys
import weakref
from pathlib import Path

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Subset
from torchvision import transforms as v1
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

from tests import datasets
from tests.datasets import Files
from tests.helpers import assert_same, picture, pixels
from vistx import VistxError, trace, watch
from vistx._compat import tree_leaves


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def names(result):
    assert not result.record.unseen
    return [step.name for step in result.steps]


def assert_black_is_padding(stage):
    np.testing.assert_array_equal(stage.mask, stage.sample.values().any(0), err_msg=stage.name)


STEPS = {
    "image_folder": "RandomRotation CenterCrop ToTensor Normalize",
    "opencv": "cvtColor LongestMaxSize PadIfNeeded HorizontalFlip Normalize ToTensorV2",
    "detection": """your_code RandomZoomOut RandomIoUCrop RandomHorizontalFlip
        SanitizeBoundingBoxes ToDtype""",
    "segmentation": "PadAndCrop Flip ToTensors",
    "text_lines": "convert resize to_tensor",
    "hugging_face": "ViTImageProcessor",
    "Stream": "center_crop to_tensor",
}


@pytest.mark.parametrize("style", datasets.STYLES)
def test_each_style_shows_its_steps_its_file_and_its_padding(photos, style):
    for seed in range(4):
        result = watch(style(photos), 2, seed)
        found = [name.replace(" ", "_") for name in names(result)]
        assert found == STEPS[style.__name__].split()
        assert result.input.sample.files == (str(photos / "photos/a/2.png"),)
        stored = pixels(PIL.Image.open(photos / "photos/a/2.png"))
        order = -1 if result.input.sample.is_bgr else 1
        np.testing.assert_array_equal(result.input.sample.values()[::order], stored)
        for stage in result.stages:
            assert stage.mask is not None
            if not stage.normalizations:
                assert_black_is_padding(stage)


@pytest.mark.parametrize(
    "style", [datasets.image_folder, datasets.detection, datasets.segmentation]
)
def test_the_item_is_that_of_a_seeded_call(photos, style):
    dataset = style(photos)
    for seed in range(4):
        result = watch(dataset, -1, seed)
        seed_all(seed)
        for got, wanted in zip(*map(tree_leaves, (result.item, dataset[-1])), strict=True):
            assert torch.equal(torch.as_tensor(got), torch.as_tensor(wanted))
        assert_same(result.output, result.item[0])


def test_one_seed_fixes_albumentations_and_its_own_seed_is_kept(photos):
    def item(dataset, seed):
        return watch(dataset, 0, seed).item[0].tobytes()

    free = [datasets.with_albumentations(photos, A.RandomCrop(9, 9)) for _ in range(2)]
    assert item(free[0], 1) == item(free[1], 1) == item(free[0], 1) != item(free[0], 2)
    free[0].augmentation = A.Compose([A.RandomCrop(9, 9)], seed=5)
    assert item(free[0], 1) == free[0][0][0].tobytes() != free[0][0][0].tobytes()


def test_it_leaves_the_random_state_a_debugger_a_profiler_and_the_modules_as_they_were(photos):
    def debugger(*_):
        return None

    dataset, profile, earlier = datasets.opencv(photos), cProfile.Profile(), sys.gettrace()
    seed_all(3)
    expected = torch.rand(1), random.random(), np.random.rand()
    seed_all(3)
    sys.settrace(debugger)
    try:
        profile.runcall(lambda: (watch(dataset, 0), picture(2, 2)))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(earlier)
    assert (torch.rand(1), random.random(), np.random.rand()) == expected
    assert "picture" in {name for _, _, name in pstats.Stats(profile).stats}
    assert datasets.cv2 is cv2
    assert "open" not in vars(datasets)


def test_it_runs_the_item_once_and_keeps_no_pixels(photos):
    made = []

    def make(self, path):
        made.append(weakref.ref(image := TF.to_tensor(PIL.Image.open(path))))
        return image

    gc.disable()
    try:
        watch(Files(photos, make), 0)
        assert [each() for each in made] == [None]
    finally:
        gc.enable()


def test_statements_are_steps_with_their_lines_and_writes_in_place_are_kept_apart(photos):
    def make(self, path):
        image = np.array(PIL.Image.open(path))
        canvas = np.zeros((90, 90, 3), np.float32)
        canvas[5 : 5 + image.shape[0], : image.shape[1]] = image
        canvas /= 255
        tensor = torch.from_numpy(canvas[:, ::-1].copy()).permute(2, 0, 1)
        return tensor.sub_(0.5).div_(0.25)[:, 2:]

    result, first = watch(Files(photos, make), 0), make.__code__.co_firstlineno
    assert set(names(result)) == {"your code"}
    assert [step.where for step in result.steps] == [
        f"test_watch.py:{first + n}" for n in (1, 3, 4, 5, 6, 6)
    ]
    assert [step.output.max() > 1 for step in result.steps[1:3]] == [True, False]
    for step in result.steps[:4]:
        assert_black_is_padding(step)
    np.testing.assert_allclose(result.steps[4].sample.statistics, [[0.5] * 3, [0.25] * 3], 1e-4)
    assert torch.equal(result.mask, (result.output != -2).any(0))


CALLS = {
    "center_crop": lambda x: TF.center_crop(x, [70, 40]),
    "pad": lambda x: v2.functional.pad(x, [3, 4]),
    "rotate": lambda x: x.rotate(30, expand=True),
    "crop": lambda x: x.crop((-5, 9, 30, 99)),
    "warpAffine": lambda x: cv2.warpAffine(
        np.array(x), np.array([[1, 0.3, 4], [0, 1, 9.0]]), (70, 70), flags=0
    ),
    "copyMakeBorder": lambda x: cv2.copyMakeBorder(np.array(x), 1, 2, 3, 4, cv2.BORDER_CONSTANT),
    "flip": lambda x: np.flip(np.array(x), 1),
}


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(chosen=st.lists(st.sampled_from(list(CALLS)), min_size=1, max_size=4))
def test_the_padding_of_any_chain_of_functional_calls(photos, chosen):
    def make(self, path):
        image = PIL.Image.open(path)
        for name in chosen:
            image = CALLS[name](
                image if isinstance(image, PIL.Image.Image) else PIL.Image.fromarray(image)
            )
        return image

    result = watch(Files(photos, make), 0)
    assert [name for name in names(result) if name in CALLS] == chosen
    assert_black_is_padding(result.stages[-1])


def test_a_reflected_or_coloured_border_is_padding_too(photos):
    def make(self, path):
        image = cv2.copyMakeBorder(cv2.imread(path), 2, 0, 0, 0, cv2.BORDER_REFLECT)
        return TF.pad(PIL.Image.fromarray(image), [3, 0, 0, 0], fill=(9, 9, 200))

    mask = watch(Files(photos, make), 0).mask
    assert mask[2:, 3:].all()
    assert mask.sum() == 50 * 60


def test_other_images_in_a_mosaic_are_not_called_padding(photos):
    def make(self, path):
        canvas = np.zeros((50, 120, 3), np.uint8)
        for left, each in (0, path), (60, self.paths[0]):
            canvas[:, left : left + 60] = cv2.imread(each)[:50, :60]
        return canvas

    result = watch(Files(photos, make), 1)
    assert result.mask.all()
    assert [Path(file).name for file in result.files] == ["1.png", "0.png"]


def test_what_pil_does_in_place_leaves_the_earlier_stages_and_the_item_alone(photos):
    picture(400, 600).save(photos / "photos/a/0.jpg")

    def make(self, path):
        with PIL.Image.open(path) as image:
            image.thumbnail((60, 60))
            PIL.ImageDraw.Draw(image).point((0, 0), "red")
            return image

    result = watch(dataset := Files(photos, make), 0)
    assert names(result) == ["thumbnail", "your code"]
    assert [stage.sample.size for stage in result.stages] == [(400, 600), (40, 60), (40, 60)]
    assert result.steps[0].output.getpixel((0, 0)) != result.output.getpixel((0, 0))
    assert_same(result.item, dataset[0])


def test_a_label_mask_follows_as_a_target_and_its_calls_are_no_steps(photos):
    result = watch(datasets.segmentation(photos), 0, seed=1)
    assert [step.name for step in result.steps[0].inner] == ["pad", "crop"]
    assert [Path(file).parent.name for file in result.files] == ["a", "masks"]
    assert result.input.targets["target"].shape == (50, 60)
    for step in result.steps:
        np.testing.assert_array_equal(np.asarray(step.targets["target"]) != 255, step.mask)


def test_boxes_follow_each_step(photos):
    result = watch(datasets.detection(photos), 0)
    assert all(step.targets["boxes"].canvas_size == step.sample.size for step in result.steps[1:])


def test_steps_are_found_in_globals_in_dicts_and_through_wrappers(photos):
    class Rescale:
        def __call__(self, sample):
            sample["image"] = sample["image"].transform((40, 40), 0, (1, 0, -7, 0, 1, 0))
            return sample

    steps = v1.Compose([Rescale(), lambda sample: sample | {"image": TO_TENSOR(sample["image"])}])
    inner = Files(photos, lambda _, path: steps({"id": 1, "image": PIL.Image.open(path)}))
    result = watch(Subset(ConcatDataset([datasets.opencv(photos), inner]), [0, 8]), 1)
    assert names(result) == ["Rescale", "ToTensor"]
    assert result.files == [inner.paths[2]]
    assert_black_is_padding(result.stages[-1])


TO_TENSOR = v1.ToTensor()


def test_kornia_and_timm(photos):
    import kornia.augmentation as K
    from timm.data import create_transform

    augment = K.AugmentationSequential(K.PadTo((70, 70)), K.Normalize(0.5, 0.5))
    result = watch(Files(photos, lambda _, path: augment(TO_TENSOR(PIL.Image.open(path)))[0]), 0)
    assert names(result) == ["ToTensor", "PadTo", "Normalize"]
    assert torch.equal(result.mask, (result.output != -1).any(0))
    assert result.steps[-1].normalizations

    transform = create_transform(32, is_training=True, auto_augment="rand-m9")
    result = watch(datasets.with_transform(photos, transform), 0, seed=2)
    alone = trace(transform, result.steps[0].output, seed=2)
    assert names(result)[1:] == names(alone)
    assert_same(result.output, alone.output)


def test_a_failure_is_the_last_step(photos):
    result = watch(datasets.with_transform(photos, v1.Pad(1), v1.RandomCrop(99), TO_TENSOR), 0)
    assert names(result) == ["convert", "Pad", "RandomCrop"]
    assert "Required crop size" in result.steps[-1].error
    assert result.item is None


def test_an_image_that_comes_ready_made_is_not_said_to_have_no_padding():
    assert watch([(v2.RandomZoomOut(p=1)(picture(9, 9)), 0)], 0).mask is None


def test_a_bad_index(photos):
    with pytest.raises(VistxError, match="6 items, got 6"):
        watch(datasets.opencv(photos), 6)


def test_a_module_keeps_its_own_open_and_a_kept_reader_is_still_seen(photos, monkeypatch):
    (photos / "lazy_module.py").write_text("from gzip import open\n")
    monkeypatch.syspath_prepend(photos)

    def make(self, path):
        import lazy_module

        self.module, self.read = lazy_module, vars(self).get("read") or cv2.imread
        return self.read(path)

    dataset = Files(photos, make)
    assert [watch(dataset, n).input.sample.is_bgr for n in (0, 1)] == [True, True]
    assert dataset.module.open.__module__ == "gzip"


def test_padding_outlives_a_round_trip_through_memory(photos):
    def make(self, path):
        TF.pad(PIL.Image.open(path), 5).save(buffer := io.BytesIO(), "PNG")
        encoded = cv2.imencode(".png", np.array(PIL.Image.open(buffer)))[1]
        return {"mask": torch.zeros(9, 9), "data": cv2.imdecode(encoded, cv2.IMREAD_COLOR)}

    result = watch(Files(photos, make), 0)
    assert names(result) == ["pad", "encode and decode", "your code", "encode and decode"]
    assert_black_is_padding(result.stages[-1])


def test_an_item_from_a_buffer_is_not_put_down_to_the_file_just_read(photos):
    class Buffered(datasets.Stream):
        def __iter__(self):
            buffer = []
            for path in self.paths:
                buffer.append(TO_TENSOR(PIL.Image.open(path)))
                if len(buffer) > 2:
                    yield buffer.pop(0)

    first, second = (watch(Buffered(photos), index).input.sample.files for index in (0, 1))
    assert (Path(*first).name, second) == ("0.png", ())


def test_a_generator_of_the_datasets_own_is_put_back(photos):
    dataset = Files(photos, lambda self, _: self.rng.random((9, 9)), rng=np.random.default_rng(1))
    np.testing.assert_array_equal(watch(dataset, 0).item, dataset[0])


def test_a_long_loop_over_a_librarys_generator_does_not_break_the_item(photos, monkeypatch):
    library = photos / "site-packages"
    library.mkdir()
    (library / "pixel_library.py").write_text("def values(image):\n    yield from image.flat\n")
    monkeypatch.syspath_prepend(library)
    import pixel_library

    def make(self, path):
        image = cv2.imread(path)
        total = 0
        for value in pixel_library.values(image):
            total += int(value)
        return cv2.flip(image, 1), total

    dataset = Files(photos, make)
    result = watch(dataset, 0)
    assert names(result) == ["flip"]
    assert result.item[1] == dataset[0][1]
