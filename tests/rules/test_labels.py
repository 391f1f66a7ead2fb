import albumentations as A
import cv2
import numpy as np
import PIL.Image
import PIL.ImageFilter
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import tv_tensors
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

import vistx
from tests import labelled
from tests.helpers import numbers_in
from tests.label_mistakes import CASES, MISTAKES, plant, write_set
from vistx import diagnose
from vistx.analysis.dataset.editing import pipelines_for
from vistx.data.bundled import BOXES, MASKS, SAMPLE_SETS
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.rules.engine.checker import find_expected_labels
from vistx.session.checks import finding_id
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.session.source import Source
from vistx.views.workbench.findings import evidence

PARKS = vistx.load_annotated(SAMPLE_SETS[MASKS])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    pairs = [(image, target["segmentation"]) for image, target in PARKS][:6]
    return write_set(tmp_path_factory.mktemp("planted"), pairs)


def alarms(*arguments, **options):
    return [each.code for each in diagnose(*arguments, **options) if each.severity != "note"]


# Each mistake in about two styles; the benchmark runs them all.
@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize(("style", "mistake"), CASES[::3])
def test_a_planted_mistake_is_named_once_and_its_twin_is_quiet(style, mistake, root):
    assert alarms(None, *plant(root, style, mistake)) == [MISTAKES[mistake][1]]
    assert alarms(None, *plant(root, style, mistake, is_sound=True)) == []


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomAffine(40, (0.1, 0.1), (0.8, 1.2), 10),
        v2.RandomResizedCrop(70, (0.5, 1)),
        v2.RandomCrop(100, padding=20, fill=200),
        vistx.transforms.Letterbox(90, fill="border"),
        v2.RandomVerticalFlip(1),
    ],
)
@settings(max_examples=5)
@given(seed=st.integers(0, 99))
def test_a_move_is_where_torchvision_puts_points(step, seed):
    image, target = labelled.scene(100, 140)
    result = vistx.trace(step, image, seed, target=target)
    (stage,) = result.steps
    points = stage.source_map.layer().push_points(target["keypoints"].numpy())
    np.testing.assert_allclose(points, result.targets["keypoints"], atol=1.5)


class Made(torch.utils.data.Dataset):
    """`make(image, ids, load)` is its item, where `load(n)` gives those of another."""

    def __init__(self, make):
        self.make = make

    def __len__(self):
        return len(PARKS)

    def load(self, index):
        path = PARKS.paths[index % len(self)]
        mask = PIL.Image.open(path.replace("images", "masks").replace(".jpg", ".png"))
        return np.array(PIL.Image.open(path).resize((128, 96))), np.array(mask.resize((128, 96), 0))

    def __getitem__(self, index):
        return self.make(*self.load(index), lambda n: self.load(index + n))


def mosaic(image, ids, load):
    parts = zip((image, ids), load(1), load(2), load(3), strict=True)
    return tuple(np.vstack([np.hstack(x[:2]), np.hstack(x[2:])]) for x in parts)


def cutmix(image, ids, load):
    image[20:70, 30:90], ids[20:70, 30:90] = (each[20:70, 30:90] for each in load(1))
    return image[:, ::-1].copy(), ids[:, ::-1].copy()


def stacked(image, ids, load):
    both = TF.hflip(torch.cat([TF.to_tensor(image), torch.from_numpy(ids)[None]]))
    return both[:3], both[3].long()


def blurred(ids):
    return cv2.GaussianBlur(np.uint8(255) * (ids == 2), (0, 0), 3)


RECIPE = A.Compose(
    [A.Affine(rotate=20, p=1), A.RandomCrop(80, 80), A.HorizontalFlip(), A.ElasticTransform(p=0.3)]
)
SOUND = {
    "mosaic": mosaic,
    "cutmix": cutmix,
    "mixup": lambda image, ids, load: (
        image / 2 + load(1)[0] / 2,
        (ids == 2) / 2 + (load(1)[1] == 2) / 2,
    ),
    "stacked": stacked,
    "recipe": lambda image, ids, _: tuple(RECIPE(image=image, mask=ids).values()),
    "stride": lambda image, ids, _: (image[:, ::-1].copy(), ids[::4, ::-4].copy()),
    "empty": lambda image, ids, _: (image[:, ::-1].copy(), np.zeros((96, 128), np.uint8)),
    "symmetric": lambda image, ids, _: (image[:, ::-1].copy(), np.maximum(ids, ids[:, ::-1])),
    "matte": lambda image, ids, _: [cv2.resize(x, (50, 40)) for x in (image, blurred(ids))],
    "depth": lambda image, ids, _: {"image": image, "depth": cv2.resize(ids * 50, (50, 40))},
    "pair": lambda image, ids, _: (cv2.resize(image, (50, 40)), image),
    "borders": lambda image, ids, _: (image, np.uint8(ids != np.roll(ids, 1, 1))),
    "one class": lambda image, ids, _: (image, np.uint8(ids == 5)),
    "thresholded": lambda image, ids, _: (
        cv2.resize(image, (50, 40)),
        cv2.resize(np.uint8(255) * (ids == 2), (50, 40)) > 127,
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_is_unusual_but_sound_is_quiet(name):
    assert {*alarms(None, Made(SOUND[name]))} <= {"fill-seam"}


def test_with_no_step_to_blame_the_edges_tell():
    found = diagnose(
        None, [(image, tv_tensors.Mask(x["segmentation"].flip(-1))) for image, x in PARKS]
    )
    assert (found[0].code, found[0].severity) == ("label-misaligned", "warning")


@pytest.mark.parametrize(
    ("folder", "preset", "codes"),
    [(BOXES, "Detection", ["keypoints-not-swapped"]), (MASKS, "Segmentation", [])],
)
def test_the_presets_on_their_samples(folder, preset, codes):
    assert alarms(PRESETS[preset], SAMPLE_SETS[folder]) == codes


@pytest.mark.parametrize(
    ("folder", "step", "code"),
    [
        (BOXES, Step.of("v2.CenterCrop", size=100), "box-invalid"),
        (MASKS, Step.of("v2.Pad", padding=20), "mask-fill"),
        (MASKS, Step.of("A.Resize", mask_interpolation=1), "mask-interpolated"),
    ],
)
def test_a_fix_in_the_editor_mends_the_labels(folder, step, code):
    (found,) = (x for x in diagnose(vistx.Pipeline((step,)), SAMPLE_SETS[folder]) if x.code == code)
    assert found.positions == (1,)
    assert code not in [each.code for each in diagnose(found.fixed, SAMPLE_SETS[folder])]


def test_a_crop_that_loses_many_objects_is_a_note():
    crop = v2.Compose([v2.CenterCrop(80), v2.SanitizeBoundingBoxes()])
    (found,) = (x for x in diagnose(crop, SAMPLE_SETS[BOXES]) if x.code == "labels-lost")
    before, after = (
        sum(len(x["boxes"]) for _, x in vistx.load_annotated(SAMPLE_SETS[BOXES], transforms=t))
        for t in (None, v2.Compose([crop, v2.SanitizeBoundingBoxes(2)]))
    )
    assert numbers_in(found.message)[:2] == [before - after, before]


def test_pixels_in_a_yolo_file_are_one_finding(tmp_path):
    labelled.write_yolo(tmp_path)
    labelled.write(tmp_path / "labels/a.txt", "0 16 12 16 16\n2 56 23 32 26")
    labelled.write(tmp_path / "labels/b é.txt", "1 16 32 24 32")
    assert alarms(None, tmp_path) == ["box-format"]


def test_the_evidence_has_the_labels_where_they_should_be(root):
    source = Source.of(plant(root, "numpy", "image reversed")[0])
    session = Session(source, Settings(pipeline=pipelines_for(source.items, None)[""]), Resources())
    finding = session.checks.findings[0]
    assert finding.where.startswith("label_mistakes.py:")
    _, right = find_expected_labels(session.page.tracer, finding.indices[0], finding.code)
    wrong = session.page.trace(finding.indices[0]).item[1].numpy()
    assert (right.ids == wrong[:, ::-1]).mean() > 0.95 > (right.ids == wrong).mean()
    assert "Where the labels should be" in evidence(session, finding_id(finding))
