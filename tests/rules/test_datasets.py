"""Findings on watched datasets and loaders. Each mistake has a sound twin."""

import random

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, WeightedRandomSampler, default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

import vistx
from tests import datasets
from tests.datasets import MEAN, STD, Files, with_albumentations, with_transform
from tests.helpers import numbers_in, picture, write_images
from vistx import diagnose, parse_python
from vistx.analysis.tracer import Tracer
from vistx.data.items import Items

TO_TENSOR, NORMALIZE = v1.ToTensor(), v1.Normalize(MEAN, STD)
YOLO = {"bbox_params": A.BboxParams("yolo", ["labels"])}


def grave(*arguments, **options):
    return [each for each in diagnose(*arguments, **options) if each.severity != "note"]


def read(path):
    return PIL.Image.open(path).convert("RGB")


@pytest.mark.parametrize("style", datasets.STYLES)
def test_sound_datasets_are_quiet_and_say_what_was_covered(photos, style):
    findings = diagnose(None, style(photos), limit=9)
    assert [each for each in findings if each.severity != "note"] == []
    covered = "the first 9 items" if style is datasets.Stream else "6 of 6 items"
    assert str(findings.coverage).startswith(f"checked {covered}; ")
    assert findings.coverage.padding_known == findings.coverage.checked


def boxed(box):
    augment = A.Compose([A.HorizontalFlip()], **YOLO)
    return lambda path: augment(image=cv2.imread(path), bboxes=[box], labels=[0])["image"]


def masked(size, *steps):
    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), *steps])
    return lambda path: transform(
        read(path).resize((20, 20)), tv_tensors.Mask(torch.ones(size, size).byte())
    )


def by_opencv(*steps):
    augment = A.Compose(list(steps))
    return lambda image: augment(image=image)["image"]


def two_views(*steps):
    transform = v1.Compose(steps)
    return lambda path: [transform(read(path)), transform(read(path))]


V2_NORMALIZE, RGB = v2.Normalize(MEAN, STD), lambda path: cv2.imread(path)[..., ::-1]
TWINS = [
    (
        "step-failed",
        lambda path: (TO_TENSOR(read(path)), {"cat": 0}["dog"]),
        lambda path: (TO_TENSOR(read(path)), {"cat": 0}["cat"]),
    ),
    ("box-outside", boxed([0.9, 0.5, 0.3, 0.3]), boxed([0.5, 0.5, 0.3, 0.3])),
    ("step-failed", masked(10, v2.RandomCrop(8)), masked(20, v2.RandomCrop(8))),
    ("bad-custom-step", two_views(v1.ToTensor, NORMALIZE), two_views(TO_TENSOR, NORMALIZE)),
    ("bad-custom-step", two_views(lambda x: None, TO_TENSOR), two_views(lambda x: x, TO_TENSOR)),
    ("normalized-twice", masked(20, V2_NORMALIZE, V2_NORMALIZE), masked(20, V2_NORMALIZE)),
    (
        "normalized-twice",
        lambda path: (NORMALIZE(TO_TENSOR(read(path))) - 0.5) / 0.5,
        lambda path: (TO_TENSOR(read(path)) - 0.5) / 0.5,
    ),
    (
        "value-range",
        lambda path: TF.normalize(TF.pil_to_tensor(read(path)).float(), MEAN, STD),
        lambda path: TF.normalize(TF.pil_to_tensor(read(path)) / 255, MEAN, STD),
    ),
    (
        "value-range",
        lambda path: by_opencv(A.Normalize())(RGB(path) / np.float32(255)),
        lambda path: by_opencv(A.Normalize())(RGB(path) / np.float32(1)),
    ),
    (
        "color-after-normalize",
        two_views(TO_TENSOR, NORMALIZE, v1.ColorJitter(0.4)),
        two_views(TO_TENSOR, v1.ColorJitter(0.4), NORMALIZE),
    ),
    (
        "channels-reversed",
        lambda path: by_opencv(A.Normalize())(cv2.imread(path)),
        lambda path: by_opencv(A.Normalize())(RGB(path)),
    ),
    (
        "channels-reversed",
        lambda path: (cv2.imread(path) / 255 - MEAN) / STD,
        lambda path: (cv2.imread(path) / 255 - 0.5) / 0.5,
    ),
    (
        "channel-mismatch",
        lambda path: NORMALIZE(TO_TENSOR(read(path).convert("L"))),
        lambda path: NORMALIZE(TO_TENSOR(read(path))),
    ),
    (
        "not-finite",
        lambda path: (blank := TO_TENSOR(read(path)) * 0) / blank.std(),
        lambda path: (image := TO_TENSOR(read(path))) / image.std(),
    ),
    (
        "not-finite",
        lambda path: (read(path), torch.ones(2, 4) / 0),
        lambda path: (read(path), torch.tensor([1, float("nan")])),
    ),
    (
        "blank-result",
        lambda path: TO_TENSOR(read(path)).mul(0.9).byte(),
        lambda path: TO_TENSOR(read(path)).mul(255).byte(),
    ),
    (
        "silent-pad",
        lambda path: TF.center_crop(read(path), [70, 70]),
        lambda path: TF.center_crop(read(path), [50, 50]),
    ),
    (
        "fill-range",
        lambda path: TF.pad(TO_TENSOR(read(path)), 4, fill=255),
        lambda path: TF.pad(TO_TENSOR(read(path)), 4, fill=1),
    ),
    (
        "no-effect",
        lambda path: v2.Resize(9)(cv2.imread(path)),
        lambda path: v2.Resize(9)(read(path)),
    ),
    (
        "wrong-layout",
        lambda path: TF.resize(torch.from_numpy(cv2.imread(path)), [9, 9]),
        lambda path: TF.resize(torch.from_numpy(cv2.imread(path)).permute(2, 0, 1), [9, 9]),
    ),
    ("not-checked", lambda path: {"path": path}, lambda path: {"path": path, "x": read(path)}),
]


@pytest.mark.parametrize(("code", "wrong", "sound"), TWINS)
def test_a_mistake_and_its_twin(photos, code, wrong, sound):
    (finding,) = grave(None, Files(photos, lambda _, path: wrong(path)))
    assert finding.code == code
    assert finding.images[0] == "0.png" or code == "not-checked"
    assert grave(None, Files(photos, lambda _, path: sound(path))) == []


@pytest.mark.usefixtures("eager_workers")
def test_a_raising_item_is_named_with_its_line_and_the_rest_go_on(photos):
    def make(self, path):
        image = TF.center_crop(read(path), [70, 70])
        return image, 1 / (not path.endswith("0.png"))

    failed, padded = grave(None, Files(photos, make), workers=2)
    assert (failed.images, failed.step) == (["0.png"], "your code")
    line = make.__code__.co_firstlineno + 2
    assert f"ZeroDivisionError: division by zero. At test_datasets.py:{line}" in failed.message
    assert padded.images == [f"{index}.png" for index in range(6)]


def test_a_broken_first_file_hides_nothing(photos):
    first = photos / "photos/a/0.png"
    first.write_bytes(first.read_bytes()[:200])
    dataset = with_transform(photos, TO_TENSOR, NORMALIZE, NORMALIZE)
    failed, twice = grave(None, dataset)
    assert (failed.images, twice.positions, len(twice.images)) == (["0.png"], (3,), 5)
    pair = {"train": v1.Compose([TO_TENSOR, NORMALIZE]), "val": TO_TENSOR}
    for images in (dataset, photos / "photos"):
        assert "train-val-mismatch" in [each.code for each in diagnose(pair, images)]


def test_the_files_are_checked_behind_the_users_own_loading(photos):
    exif = PIL.Image.Exif()
    exif[274] = 6
    picture(9, 9).resize((60, 40)).save(photos / "photos/a/turned.jpg", exif=exif)
    PIL.Image.fromarray(np.arange(0, 6000, 2, np.uint16).reshape(50, 60)).save(
        photos / "photos/a/deep.png"
    )
    found = {each.code: each.images for each in grave(None, with_transform(photos, TO_TENSOR))}
    assert found == {"exif-ignored": ["turned.jpg"], "depth-clipped": ["deep.png"]}
    upright = Files(photos, lambda _, path: cv2.imread(path))
    assert "exif-ignored" not in [each.code for each in diagnose(None, upright)]


def test_a_given_transform_takes_the_place_of_the_datasets_own(photos):
    dataset = with_albumentations(photos, A.Normalize(), A.ToTensorV2(), **YOLO)
    own = dataset.augmentation
    assert grave(own, dataset) == []
    (finding,) = grave(
        A.Compose([A.Normalize(), A.Normalize(max_pixel_value=1), A.ToTensorV2()]), dataset
    )
    assert (finding.code, finding.step, finding.positions) == (
        "normalized-twice",
        "Normalize",
        (2,),
    )
    assert grave(finding.fixed, dataset) == []
    assert dataset.augmentation is own


def test_parts_with_transforms_of_their_own(photos):
    parts = [ImageFolder(photos / "photos", v1.RandomCrop(size)) for size in (9, 52)]
    (finding,) = grave(None, ConcatDataset(parts))
    assert (finding.indices, finding.images) == ([6], ["a/0.png"])
    assert grave(v1.RandomCrop(8), ConcatDataset(parts)) == []


@pytest.mark.parametrize(
    "step", [A.RandomSizedBBoxSafeCrop(20, 20), A.CropNonEmptyMaskIfExists(20, 20)]
)
def test_a_step_that_needs_targets_runs_in_its_dataset_and_is_not_blamed_without(photos, step):
    assert grave(None, with_albumentations(photos, step, **YOLO)) == []
    with pytest.warns(UserWarning, match=type(step).__name__):
        (finding,) = diagnose(A.Compose([step]), photos / "photos")
    assert finding.code == "not-checked"


def test_mosaic_of_albumentations(photos):
    augment = A.Compose([A.Mosaic(target_size=(40, 40), cell_shape=(30, 30), p=1)])

    def make(self, path):
        others = [{"image": cv2.imread(each)} for each in self.paths[:3]]
        return augment(image=cv2.imread(path), mosaic_metadata=others)["image"]

    assert grave(None, Files(photos, make)) == []


def test_a_processor_is_judged_by_what_it_makes(photos):
    from transformers import ViTImageProcessor

    processor = ViTImageProcessor(size={"height": 32, "width": 32})
    assert grave(processor, photos / "photos") == []
    (finding,) = grave(v1.Compose([TO_TENSOR, processor]), photos / "photos")
    assert (finding.code, finding.step) == ("value-range", "ViTImageProcessor")
    once = Files(photos, lambda _, path: processor(TO_TENSOR(read(path)), do_rescale=False))
    assert grave(None, once) == []
    by_one = Files(photos, lambda _, path: processor(TO_TENSOR(read(path)), rescale_factor=1.0))
    assert grave(None, by_one) == []


def test_reversed_statistics_make_it_a_note(photos):
    dataset = Files(photos, lambda _, path: cv2.imread(path) - np.array([104, 117, 123.0]))
    assert ("channels-reversed", "note") in [(x.code, x.severity) for x in diagnose(None, dataset)]


def test_a_loader_runs_with_its_own_collate_function(photos):
    def make(self, path):
        return TO_TENSOR(read(path).resize((9, 9))), int(path[-5])

    def mixed(classes):
        return lambda items: v2.CutMix(num_classes=classes)(*default_collate(items))

    labelled = Files(photos, make)
    (finding,) = grave(None, DataLoader(labelled, 3, collate_fn=mixed(5)))
    assert (finding.code, finding.step, finding.indices) == ("collate-failed", "CutMix", [3, 4, 5])
    assert grave(None, DataLoader(labelled, 3, collate_fn=mixed(6))) == []
    assert grave(None, DataLoader(labelled, 3, sampler=range(5), collate_fn=mixed(5))) == []

    boxes = Files(photos, lambda self, path: (make(self, path)[0], torch.ones(int(path[-5]), 4)))
    assert [each.code for each in grave(None, DataLoader(boxes, 2))] == ["collate-failed"]
    assert grave(None, DataLoader(boxes, 2, collate_fn=vistx.pad_collate)) == []


def test_a_real_batch_goes_through_the_model(photos):
    def codes(*steps):
        loader = DataLoader(with_albumentations(photos, A.Resize(20, 20), *steps), 2)
        return [(x.code, x.message) for x in grave(None, loader, nn.Conv2d(3, 4, 3))]

    ((code, message),) = codes(A.ToTensorV2())
    assert code == "model-rejects"
    assert "2×3×20×20 batch of uint8" in message
    assert codes(A.Normalize(), A.ToTensorV2()) == []


def test_a_model_in_half_precision_is_given_the_real_float32_batch():
    (finding,) = grave(None, [(torch.rand(3, 8, 8), 0)] * 3, nn.Conv2d(3, 4, 3).bfloat16())
    assert finding.code == "model-rejects"
    assert "bfloat16" in finding.fix


def test_the_statistics_are_held_against_a_timm_models(photos):
    import timm

    model = timm.create_model("test_vit", img_size=32)
    fit = [v1.Resize((32, 32)), TO_TENSOR]
    (finding,) = grave(None, with_transform(photos, *fit, NORMALIZE), model)
    assert finding.code == "normalization-mismatch"
    assert grave(None, with_transform(photos, *fit, v1.Normalize(0.5, 0.5)), model) == []


def test_a_step_that_is_only_text_is_a_warning(photos):
    with pytest.warns(UserWarning, match=r"Lambda\(f\)"):
        findings = diagnose(parse_python("Compose([Lambda(f), ToTensor()])"), photos / "photos")
    assert [(each.code, each.severity) for each in findings] == [("not-checked", "warning")]
    assert findings.coverage.not_checked == 1
    assert repr(findings.coverage) in repr(findings).replace("\n# ", "\n")


def test_a_limit_takes_a_seeded_sample_and_custom_steps_are_probed_on_some(tmp_path):
    write_images(tmp_path, {f"{index}.png": (14, 14) for index in range(200)})
    small = v1.CenterCrop(15)
    samples = [grave(small, tmp_path, limit=7, seed=seed)[0].indices for seed in (0, 0, 1)]
    assert samples[0] == samples[1] != samples[2]
    assert len(samples[0]) == 7
    coverage = diagnose(lambda image: image.resize((28, 28)), tmp_path).coverage
    assert (coverage.checked, coverage.total, coverage.steps) == (200, 200, 1)
    assert coverage.padding_known == 67
    assert numbers_in(str(coverage)) == [200, 200, 1, 67]


def test_a_transform_that_the_dataset_holds_but_does_not_use_is_the_one_checked(photos):
    dataset = with_transform(photos, TO_TENSOR)
    dataset.val = v1.Compose([TO_TENSOR, NORMALIZE, NORMALIZE])
    assert [each.code for each in grave(dataset.val, dataset)] == ["normalized-twice"]
    paired = datasets.segmentation(photos)
    assert diagnose(paired.joint, paired).coverage.steps == 3


def test_the_users_tensors_and_generators_are_left_alone(photos):
    kept, generator = torch.rand(3, 9, 9), torch.Generator()
    dataset = Files(photos, lambda self, _: self.transform(kept), transform=v2.Identity())
    before = kept.clone(), generator.get_state()
    loader = DataLoader(dataset, 2, shuffle=True, generator=generator)
    assert grave(v2.Normalize(MEAN, STD, inplace=True), loader) == []
    assert all(map(torch.equal, before, (kept, generator.get_state())))


def test_a_limit_counts_different_items(photos):
    loader = DataLoader(
        datasets.image_folder(photos), 2, sampler=WeightedRandomSampler([1e9] + [1] * 5, 6)
    )
    assert diagnose(None, loader, limit=4).coverage.checked == 4


def test_an_iterable_loader_with_a_model_and_its_items_in_any_order(photos):
    class Shuffled(datasets.Stream):
        def __iter__(self):
            self.paths = random.sample(sorted(self.paths), 6)
            return super().__iter__()

    assert grave(None, DataLoader(Shuffled(photos), 2), nn.Conv2d(3, 1, 1), limit=4) == []
    tracer = Tracer(Items(Shuffled(photos), first=6), vistx.Pipeline())
    forwards, backwards = ([tracer.trace(i).files for i in range(6)[::way]] for way in (1, -1))
    assert forwards == backwards[::-1]


def test_a_cache_is_neither_poisoned_nor_taken_for_a_clean_result(photos):
    def make(self, path):
        if path not in self.cache:
            self.cache[path] = self.transform(read(path))
        return self.cache[path]

    dataset = Files(photos, make, cache={}, transform=v1.CenterCrop(99))
    assert grave(v1.CenterCrop(9), dataset) == []
    assert dataset.cache == {}
    assert [(x.code, len(x.images)) for x in grave(None, dataset)] == [("silent-pad", 6)]
    assert [each.code for each in grave(None, dataset)] == ["not-checked"]


def test_a_sampler_may_give_more_than_indices_or_only_a_part(photos):
    class MultiScale(Files):
        def __getitem__(self, key):
            return TO_TENSOR(read(self.paths[key[0]]).resize((key[1], key[1])))

    batches = [[(0, 20), (1, 20)], [(2, 30), (3, 30)]]
    findings = diagnose(None, DataLoader(MultiScale(photos, None), batch_sampler=batches))
    assert ({each.severity for each in findings}, findings.coverage.checked) == ({"note"}, 4)
    large = with_transform(photos, v1.RandomCrop(52), TO_TENSOR)
    assert grave(None, DataLoader(large, 2, sampler=[1, 2, 3])) == []


def test_a_dataset_that_only_its_workers_set_up_is_not_blamed(photos):
    dataset = Files(photos, lambda self, path: self.opened[path])
    loader = DataLoader(dataset, 2, num_workers=1, worker_init_fn=print)
    assert [each.code for each in diagnose(None, loader)] == ["not-checked"]


@pytest.mark.parametrize(
    ("code", "after"),
    [
        ("normalized-twice", NORMALIZE),
        ("not-finite", lambda x: x / 0),
        (None, lambda x: x.flip(-1)),
    ],
)
def test_what_a_collate_function_does_to_values(photos, code, after):
    dataset = with_transform(photos, v1.CenterCrop(40), TO_TENSOR, NORMALIZE)
    loader = DataLoader(dataset, 2, collate_fn=lambda items: after(default_collate(items)[0]))
    assert [each.code for each in grave(None, loader)] == [code] * bool(code)


def test_padding_leaks_only_if_the_collate_function_pads(photos):
    def resized(items):
        return torch.stack([TF.resize(image, [24, 40]) for image, _ in items])

    lines, model = (
        datasets.text_lines(photos),
        nn.Sequential(*(nn.Conv2d(1, 1, 3, padding=1) for _ in "ab")),
    )
    assert [each.code for each in grave(None, lines, model)] == ["padding-leak"]
    assert grave(None, DataLoader(lines.dataset, 3, collate_fn=resized), model) == []
