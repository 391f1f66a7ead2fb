"""Plain tables of boxes, with their class and index columns and their padding."""

import random

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import Dataset, IterableDataset
from torchvision.models import detection
from torchvision.ops import box_convert
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

import vistx
from tests.helpers import numbers_in, picture

WIDTH, HEIGHT = 80, 64
SIDES = np.array([WIDTH, HEIGHT, WIDTH, HEIGHT])
BOX_COUNTS = (1, 3, 0, 5, 2, 1, 2, 1)
ROWS = 10


def converted(corners, box_format):
    return box_convert(torch.from_numpy(corners), "xyxy", box_format).numpy()


LAYOUTS = {
    "yolo": lambda boxes, ids: np.c_[ids, converted(boxes, "cxcywh") / SIDES],
    "yolov5": lambda boxes, ids: np.c_[0 * ids, ids, converted(boxes, "cxcywh") / SIDES],
    "yolox": lambda boxes, ids: np.c_[ids, converted(boxes, "cxcywh")],
    "corners, class": lambda boxes, ids: np.c_[boxes, ids],
    "whole corners, class": lambda boxes, ids: np.c_[boxes.round(), ids],
    "corners, score, class": lambda boxes, ids: np.c_[boxes, np.full(len(ids), 0.9), ids],
    "class, corners": lambda boxes, ids: np.c_[ids, boxes],
    "ssd": lambda boxes, ids: np.c_[boxes / SIDES, ids],
    "coco in shares, class": lambda boxes, ids: np.c_[converted(boxes, "xywh") / SIDES, ids],
    "coco, class": lambda boxes, ids: np.c_[converted(boxes, "xywh"), ids],
}


def objects(index, seed=0):
    """Return an item's boxes as corners, and their classes from 0 to 4."""
    rng = np.random.default_rng([seed, index])
    count = BOX_COUNTS[index % len(BOX_COUNTS)]
    starts = rng.uniform(0, 0.6, (count, 2))
    ends = starts + rng.uniform(0.1, 0.39, (count, 2))
    return np.hstack([starts, ends]) * SIDES, rng.integers(0, 5, count)


def photo(index):
    return np.array(picture(9, 9, index).resize((WIDTH, HEIGHT), 2))


class Tables(Dataset):
    """`spoil(boxes, ids)` changes the objects of item 5, which has only one, in place."""

    def __init__(self, layout, padding=None, spoil=None, seed=0, count=8):
        self.layout, self.padding, self.spoil = layout, padding, spoil
        self.seed, self.count = seed, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        image = photo(index)
        boxes, ids = objects(index, self.seed)
        if random.random() < 0.5:
            image = image[:, ::-1].copy()
            boxes[:, [0, 2]] = WIDTH - boxes[:, [2, 0]]
        if self.spoil and index == 5:
            self.spoil(boxes, ids)
        table = LAYOUTS[self.layout](boxes, ids)
        if self.padding is not None:
            table = np.vstack([table, np.full((ROWS - len(table), table.shape[1]), self.padding)])
        return torch.from_numpy(image).permute(2, 0, 1) / 255, torch.from_numpy(table).float()


def codes(data, model=None, **options):
    return [each.code for each in vistx.diagnose(data, model=model, **options)]


def past_the_edge(boxes, ids):
    boxes[0, 2] = 1.08 * WIDTH


def no_area(boxes, ids):
    boxes[0, 2] = boxes[0, 0]


def unknown_class(boxes, ids):
    ids[0] = 5


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    layout=st.sampled_from(list(LAYOUTS)),
    padding=st.sampled_from([None, 0, -1]),
    seed=st.integers(0, 999),
)
def test_sound_tables_are_quiet(layout, padding, seed):
    assert codes(Tables(layout, padding, seed=seed)) == []


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("spoil", "padding", "code"),
    [(past_the_edge, None, "box-outside"), (no_area, 0, "box-invalid")],
)
def test_the_only_box_of_an_item_is_judged_in_the_layout_of_its_set(layout, spoil, padding, code):
    # No table is taken for this layout on its own, so it takes more of them to outvote a fault.
    count = 16 if layout == "coco in shares, class" else 8
    (finding,) = vistx.diagnose(Tables(layout, padding, spoil, count=count))
    assert (finding.code, finding.indices) == (code, [5])


def test_a_finding_says_how_it_has_read_the_table():
    table = np.array([[2, 0.5, 0.5, 0.25, 0.5], [1, 0.95, 0.25, 0.2, 0.25]], np.float32)
    (finding,) = vistx.diagnose([(photo(0), table)])
    assert "[68, 8, 84, 24]" in finding.message
    assert "[0.95, 0.25, 0.2, 0.25]" in finding.message
    assert "centre" in finding.message


@pytest.mark.parametrize("transform", [None, v2.Resize(32)])
@pytest.mark.parametrize("source", [Tables, lambda layout: [Tables(layout)[n] for n in (0, 1, 3)]])
def test_coverage_names_the_layout_as_a_guess(source, transform):
    _, table = vistx.diagnose(transform, source("yolo")).coverage.outputs
    assert (table.role, table.is_guessed) == ("boxes (class + cxcywh in 0..1, assumed)", True)


@pytest.mark.parametrize("number", [np.nan, np.inf])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_number_that_is_not_finite_is_no_fault_of_the_box(number):
    def spoil(boxes, ids):
        boxes[0] = number

    assert codes(Tables("corners, class", spoil=spoil)) == ["not-finite"]


@pytest.fixture(scope="module")
def detector():
    return detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=5)


@pytest.mark.parametrize("layout", ["yolo", "yolov5", "corners, class", "corners, score, class"])
def test_the_column_of_classes_is_held_against_a_detector(layout, detector):
    assert "class-range" not in codes(Tables(layout, -1), detector)
    findings = vistx.diagnose(Tables(layout, -1, unknown_class), model=detector)
    (finding,) = (each for each in findings if each.code == "class-range")
    assert finding.indices == [5]
    assert 5 in numbers_in(finding.message)


def test_a_fault_is_found_in_an_item_that_is_not_traced_in_full():
    (finding,) = vistx.diagnose(Tables("yolov5", 0, past_the_edge, count=128))
    assert (finding.code, finding.indices) == ("box-outside", [5])


class Stream(IterableDataset):
    def __iter__(self):
        tables = Tables("yolo", spoil=no_area)
        for index in range(len(tables)):
            yield tables[index]


@pytest.mark.parametrize("source", [Stream, lambda: list(Stream())], ids=["stream", "list"])
def test_a_stream_and_a_list_have_one_layout_too(source):
    (finding,) = vistx.diagnose(source())
    assert (finding.code, finding.indices) == ("box-invalid", [5])


def test_large_boxes_as_sides_are_not_taken_for_corners_with_a_few_faults():
    rows = [[4 + index % 9, 6, 60, 50] for index in range(28)] + [[40, 6, 30, 50]]
    items = [(photo(n), {"boxes": np.array([row], np.float32)}) for n, row in enumerate(rows)]
    assert codes(items) == []


def test_classes_may_be_padded_along_with_their_table():
    def item(index):
        boxes, ids = objects(index)
        table = np.zeros((ROWS, 5), np.float32)
        table[: len(boxes)] = np.c_[boxes, np.full(len(ids), 0.9)]
        return photo(index), {"boxes": table, "labels": np.pad(ids, (0, ROWS - len(ids)))}

    assert codes(Made(item)) == []


class Made(Dataset):
    def __init__(self, make, count=8):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


def as_list(make):
    return [make(index) for index in range(len(BOX_COUNTS))]


BOTH_WAYS = pytest.mark.parametrize("source", [Made, as_list])


@BOTH_WAYS
@pytest.mark.parametrize("is_typed", [False, True])
def test_what_is_declared_as_other_is_left_alone(source, is_typed):
    def item(index):
        table = torch.tensor([[10.0, 10, 10, 30], [5, 5, 20, 500]])
        if is_typed:
            table = BoundingBoxes(table, format="XYXY", canvas_size=(HEIGHT, WIDTH))
        return photo(index), {"boxes": table}

    assert "box-invalid" in codes(source(item))
    findings = vistx.diagnose(source(item), roles={"boxes": "other"})
    assert findings == []
    assert findings.coverage.labels_followed == 0


@BOTH_WAYS
def test_a_declared_format_wins_over_the_likelier_one(source):
    def item(index):
        centre = 12 if index == 3 else 16  # as corners, all of these fit
        return photo(index), np.array([[centre, 20, 30, 36]], np.float32)

    assert codes(source(item)) == []
    (finding,) = vistx.diagnose(source(item), roles={1: "boxes:cxcywh"})
    assert (finding.code, finding.indices) == ("box-outside", [3])
    assert "[-3, 2, 27, 38]" in finding.message


@BOTH_WAYS
def test_a_declared_format_that_does_not_fit_is_named(source):
    def item(index):
        return photo(index), converted(objects(index)[0], "xywh")

    (finding,) = vistx.diagnose(source(item), roles={1: "boxes:xyxy"})
    assert finding.code == "box-format"
    assert '"boxes:coco"' in finding.fix


class Flip:
    def __call__(self, image, target):
        if random.random() < 0.5:
            return image, target
        boxes = target["boxes"][:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [WIDTH, 0, WIDTH, 0]
        return image[:, ::-1].copy(), {"boxes": boxes}


class ToCentres:
    def __init__(self, unit):
        self.unit = unit

    def __call__(self, image, target):
        return image / np.float32(255), {"boxes": converted(target["boxes"], "cxcywh") / self.unit}


@pytest.mark.parametrize("unit", [1, SIDES], ids=["pixels", "shares"])
def test_a_declared_format_is_that_of_the_returned_boxes_alone(unit):
    def item(index):
        image, target = Flip()(photo(index), {"boxes": objects(index)[0]})
        return ToCentres(unit)(image, target)

    assert codes(Made(item), roles={"boxes": "boxes:cxcywh"}) == []


def test_each_view_is_judged_with_its_own_boxes():
    def item(index):
        boxes = objects(index)[0]
        if index == 1:
            boxes[0, 2] = WIDTH
        large = cv2.resize(photo(index), None, fx=2, fy=2)
        return [(photo(index), {"boxes": boxes}), (large, {"boxes": 2 * boxes + (index == 1) * 6})]

    findings = [each for each in vistx.diagnose(Made(item)) if each.severity != "note"]
    assert [(each.code, each.indices) for each in findings] == [("box-outside", [1])]
    assert f"{2 * WIDTH} wide" in findings[0].message


ODD_TABLES = {
    "turned boxes": lambda boxes, rng: {
        "boxes": np.c_[converted(boxes, "cxcywh"), rng.uniform(-1.5, 1.5, len(boxes))]
    },
    "mixup weights": lambda boxes, rng: np.c_[boxes, np.ones(len(boxes)), rng.random(len(boxes))],
    "features": lambda boxes, rng: rng.normal(size=(7, 5)),
    "probabilities": lambda boxes, rng: rng.dirichlet(np.ones(6), 4),
    "ratings": lambda boxes, rng: rng.integers(1, 6, (3, 5)),
    "coloured points": lambda boxes, rng: np.c_[rng.normal(size=(30, 3)), rng.random((30, 3))],
    "tokens": lambda boxes, rng: rng.integers(0, 3000, (5, 6)),
}


@pytest.mark.parametrize("name", ODD_TABLES)
def test_other_tables_of_five_or_six_columns_are_quiet(name):
    def item(index):
        return photo(index), ODD_TABLES[name](objects(index)[0], np.random.default_rng(index))

    assert codes(Made(item, count=40)) == []


@pytest.mark.parametrize("count", [8, 128])
def test_steps_that_follow_the_dataset_take_its_table_along(count):
    resize = v2.Compose([v2.Resize((HEIGHT // 2, WIDTH // 2))])
    assert vistx.diagnose(resize, Tables("corners, class", count=count)) == []


def test_boxes_that_are_returned_in_no_known_form_are_not_called_followed():
    def item(index):
        boxes = BoundingBoxes(objects(0)[0], format="XYXY", canvas_size=(HEIGHT, WIDTH))
        image, boxes = v2.RandomHorizontalFlip()(v2.functional.to_image(photo(index)), boxes)
        return image, torch.cat([boxes, boxes, boxes], dim=1).as_subclass(torch.Tensor)

    assert vistx.diagnose(Made(item)).coverage.labels_followed == 0
