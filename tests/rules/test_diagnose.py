import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler
from torchvision import transforms as v1
from torchvision.datasets import FakeData, ImageFolder
from torchvision.transforms import v2

import vistx
from tests.helpers import picture, pixels, write_images
from vistx import VistxError, diagnose, parse_python, trace
from vistx.data.bundled import SAMPLE_SETS
from vistx.pipelines.presets import PRESETS
from vistx.rules.splits.pairs import partners

OBJECTS = SAMPLE_SETS["Small objects (generated)"]


def test_the_small_objects_preset_has_a_seam_and_its_fix_removes_it():
    findings = diagnose(PRESETS["Small objects"], OBJECTS)
    (seam,) = (each for each in findings if each.severity != "note")
    assert (seam.code, seam.step, seam.positions) == ("fill-seam", "RandomAffine", (1, 2))
    assert {each.severity for each in diagnose(seam.fixed, OBJECTS)} <= {"note"}
    for image in vistx.load_images(OBJECTS):
        stage = trace(seam.fixed.build(), image).steps[1]
        background = np.median(pixels(image)[0])
        assert np.abs(pixels(stage.output)[0][~stage.mask] - background).max(initial=0) < 12


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
def test_the_standard_recipes_get_notes_at_most(api):
    end = [api.ToTensor(), api.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    flip = api.RandomHorizontalFlip()
    recipes = {
        "train": [
            api.RandomResizedCrop(224),
            flip,
            api.TrivialAugmentWide(),
            *end,
            api.RandomErasing(),
        ],
        "val": [api.Resize(256), api.CenterCrop(224), *end],
        "cifar_train": [api.Resize((32, 32)), api.RandomCrop(32, 4), flip, api.AutoAugment(), *end],
    }
    photos = [picture(6, 8, seed).resize((400, 300), 3) for seed in range(12)]
    findings = diagnose({name: api.Compose(steps) for name, steps in recipes.items()}, photos)
    assert [each for each in findings if each.severity != "note"] == []


@pytest.fixture
def folder(tmp_path):
    sizes = {f"a/{n}.png": (40, 40) for n in range(20)} | {"b/small.png": (20, 40)}
    return write_images(tmp_path, sizes)


def test_a_finding_names_the_step_the_file_and_the_count(folder):
    (finding,) = diagnose(None, ImageFolder(folder, v1.Compose([v1.Pad(1), v1.RandomCrop(32)])))
    assert (finding.step, finding.images, finding.indices) == ("RandomCrop", ["b/small.png"], [20])
    for part in ("step 2", "b/small.png", "1 of 21", "22×42"):
        assert part in finding.message
    assert not diagnose(None, Subset(ImageFolder(folder, v1.RandomCrop(32)), range(20)))


@pytest.mark.usefixtures("eager_workers")
def test_workers_find_the_same_and_leave_the_callers_random_state(folder):
    transform = v2.Compose([v2.RandomZoomOut(), lambda image: image, v2.CenterCrop(64)])
    states, calls = (torch.get_rng_state(), random.getstate()), []
    alone = diagnose(transform, folder)
    shared = diagnose(transform, folder, workers=2, progress=lambda *done: calls.append(done))
    assert [str(each) for each in alone] == [str(each) for each in shared] != []
    assert calls[-1] == (21, 21)
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()


def test_files_that_cannot_be_read_are_errors(folder):
    (folder / "a/empty.png").touch()
    (folder / "a/3.png").write_bytes((folder / "a/3.png").read_bytes()[:200])
    findings = [each for each in diagnose(None, folder) if each.code == "step-failed"]
    assert sorted(name for each in findings for name in each.images) == ["a/3.png", "a/empty.png"]


def test_nothing_is_judged_after_a_step_that_is_not_run():
    text = "t = Compose([CenterCrop(9), Mine(), Normalize((0.5,), (0.5,))])"
    with pytest.warns(UserWarning, match=r"from Mine\(\) on"):
        findings = diagnose(parse_python(text), [picture(8, 9)])
    assert [each.code for each in findings] == ["silent-pad", "not-checked"]


def test_any_dataset_with_a_transform_is_looked_into():
    dataset = FakeData(3, (3, 30, 30), transform=v1.Compose([v1.Pad(1), v1.RandomCrop(40)]))
    for transform in (None, dataset.transform):
        (finding,) = diagnose(transform, Subset(dataset, [0, 2]))
        assert (finding.code, finding.positions) == ("step-failed", (2,))


def test_a_loader_is_judged_by_what_it_would_stack(folder):
    def errors(transform, **options):
        findings = diagnose(None, DataLoader(ImageFolder(folder, transform), 2, **options))
        return [each.code for each in findings if each.severity == "error"]

    assert errors(v1.Resize((8, 8))) == ["step-failed"]
    assert errors(v1.ToTensor(), sampler=SubsetRandomSampler(range(20))) == []
    assert errors(v1.ToTensor(), sampler=SubsetRandomSampler(range(21))) == ["sizes-differ"]


def test_a_fix_that_does_not_mend_its_example_is_not_offered():
    transform = v1.Compose([v1.RandomCrop(20), v1.Normalize((0.5,), (0.5,))])
    assert diagnose(transform, [picture(9, 9)])[0].fixed is None
    assert diagnose(transform.transforms[0], [picture(9, 9)])[0].fixed


def test_partners():
    assert partners(["val", "train"]) == [("train", "val")]
    names = ["cifar_train", "cifar_test", "mnist_train", "mnist_test", "target"]
    assert partners(names) == [("cifar_train", "cifar_test"), ("mnist_train", "mnist_test")]
    assert partners(["transform", "target_transform"]) == []
    names = ["get (if train)", "get (if not train)", "weak"]
    assert partners(names) == [("get (if train)", "get (if not train)")]


@pytest.mark.parametrize(
    ("transform", "images", "model", "message"),
    [
        (None, [], None, "got none"),
        (None, iter([]), None, "list_iterator"),
        (None, [picture(2, 2)], "resnet18", "nn.Module"),
        (parse_python("t = Compose([Resize(args.size)])"), [picture(2, 2)], None, "args.size"),
    ],
)
def test_bad_arguments(transform, images, model, message):
    with pytest.raises(VistxError, match=message):
        diagnose(transform, images, model)
