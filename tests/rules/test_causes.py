"""Mistakes that look like another mistake, or like sound code, each with a near miss."""

import random
import re

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.ops import masks_to_boxes
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

from tests import labelled
from tests.datasets import MEAN, STD, Files
from tests.helpers import numbers_in, picture
from tests.rules.test_blame import alarms, found, hides_boxes, resized_alone, with_masks
from vistx import diagnose

COUNT = 3
WIDTH, HEIGHT = 160, 96
CORNERS = np.array([[100, 50, 160, 96], [12, 8, 40, 30]], np.float32)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each photo has a disc for a label mask, and the same two boxes in a YOLO file."""
    root = tmp_path_factory.mktemp("causes")
    shares = CORNERS / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    rows = np.c_[[0, 1], (shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]]
    for index in range(COUNT):
        disc = cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (50 + 9 * index, 45), 22, 255, -1)
        photo = np.array(picture(9, 9, index).resize((WIDTH, HEIGHT), 2)) // 2
        photo += disc[..., None] // 2
        labelled.write(root / f"photos/a/{index}.png", PIL.Image.fromarray(photo))
        for name in (f"masks/{index}.png", f"holes/{index}.png", f"jpegs/{index}.jpg"):
            labelled.write(root / name, PIL.Image.fromarray(disc))
        labelled.write(root / f"ids/{index}.png", PIL.Image.fromarray(disc // 255))
        deep = photo[..., 0].astype(np.uint16) * 16
        labelled.write(root / f"deep/{index}.png", PIL.Image.fromarray(deep))
        np.savetxt(root / f"masks/{index}.txt", rows, "%.6f")
    return root


def dataset(root, make):
    """`make` is given the photo as an array, and its index."""

    def item(self, path):
        return make(np.array(PIL.Image.open(path)), self.paths.index(path))

    return Files(root, item)


def codes(*arguments):
    return [each.code for each in alarms(*arguments)]


def read(root, name):
    return np.array(PIL.Image.open(root / name))


def line_in(function, offset):
    return f"test_causes.py:{function.__code__.co_firstlineno + offset}"


@pytest.mark.parametrize("mode", ["constant", "reflect"])
@pytest.mark.parametrize("is_resized", [True, False])
@pytest.mark.parametrize("pads_mask", [True, False])
def test_an_image_that_is_padded_on_two_sides_needs_its_mask_padded(
    root, mode, is_resized, pads_mask
):
    def make(image, index):
        mask = read(root, f"masks/{index}.png") // 255
        if is_resized:
            image = cv2.resize(image, (80, 48))
            mask = cv2.resize(mask, (80, 48), interpolation=cv2.INTER_NEAREST)
        image = np.pad(image, ((0, 12), (0, 12), (0, 0)), mode)
        return image, np.pad(mask, (0, 12 * pads_mask), mode)

    expected = [] if pads_mask else [("label-size", line_in(make, 5))]
    assert [(x.code, x.where) for x in alarms(None, dataset(root, make))] == expected


@pytest.mark.parametrize(
    ("options", "severity"),
    [({}, "note"), ({"shuffle": True}, "error"), ({"batch_size": 2}, "error")],
)
def test_a_loader_shows_that_masks_at_full_size_are_not_for_validation(photos, options, severity):
    loader = DataLoader(with_masks(photos, resized_alone, is_flipped=False), **options)
    (finding,) = found("label-size", None, loader)
    assert (finding.severity, "validation" in finding.fix) == (severity, severity == "note")


@pytest.mark.parametrize(("chance", "severity"), [(0.5, "error"), (0.0, "note")])
def test_a_random_colour_shows_that_masks_at_full_size_are_for_training(root, chance, severity):
    steps = A.Compose([A.Resize(37, 37), A.ToGray(p=chance)])

    def make(image, index):
        return steps(image=image)["image"], read(root, f"masks/{index}.png") // 255

    assert [x.severity for x in found("label-size", None, dataset(root, make))] == [severity]


@pytest.mark.parametrize("returns_hole", [True, False])
def test_a_hole_that_is_drawn_at_random_belongs_to_no_image(root, returns_hole):
    def make(image, index):
        hole = read(root, f"holes/{random.randrange(COUNT)}.png") > 0
        return image * ~hole[..., None], hole if returns_hole else image

    assert codes(None, dataset(root, make)) == []


def test_a_hole_may_be_returned_with_the_image_that_it_is_cut_from(root):
    def make(image, index):
        hole = read(root, f"holes/{(index + 1) % COUNT}.png") > 0
        return image * ~hole[..., None], hole

    assert codes(None, dataset(root, make)) == []


@pytest.mark.parametrize("shift", [0, 1])
def test_an_occluder_is_no_label_mask(root, shift):
    def make(image, index):
        image[read(root, f"holes/{(index + 2) % COUNT}.png") > 0] = 0
        return image, read(root, f"masks/{(index + shift) % COUNT}.png") // 255

    findings = alarms(None, dataset(root, make))
    assert ["with masks/" in each.message for each in findings] == [True] * shift


@pytest.mark.parametrize(
    "scale",
    [
        lambda x: x / x.sum(),
        lambda x: x / x.sum((0, 1)),
        lambda x: 100 * x / x.sum(),
        lambda x: x / np.linalg.norm(x),
        lambda x: np.exp(x / 255) / np.exp(x / 255).sum(),
        lambda x: (x - x.mean()) / x.sum(),
        lambda x: cv2.resize(x, (80, 48)) / x.sum(),
    ],
)
def test_an_image_that_is_divided_by_a_total_of_its_own_is_quiet(root, scale):
    assert codes(None, dataset(root, lambda image, _: scale(image.astype(np.float32)))) == []


@pytest.mark.parametrize(
    ("flag", "first", "second", "words"),
    [
        (cv2.IMREAD_UNCHANGED, 4095, 255, "4,095 .* 255"),
        (cv2.IMREAD_UNCHANGED, 65535, 255, "65,535 .* 255"),
        (cv2.IMREAD_UNCHANGED, 4095 * 255, 1, r"1\.04"),
        (cv2.IMREAD_COLOR, 65535, 1, r"\b8\b"),
        (cv2.IMREAD_UNCHANGED, 4095, 1, None),
        (cv2.IMREAD_UNCHANGED, 65535, 1, None),
        (cv2.IMREAD_UNCHANGED, 256, 255, None),
    ],
)
def test_the_divisions_of_a_12_bit_file_are_told_as_they_are(root, flag, first, second, words):
    def make(_, index):
        image = cv2.imread(str(root / f"deep/{index}.png"), flag)
        image = image / first
        return image / second

    findings = found("value-range", None, dataset(root, make))
    assert [bool(re.search(words, each.message)) for each in findings] == [True] * bool(words)


def test_the_white_of_16_bits_is_blamed_though_normalize_follows(root):
    def make(image, _):
        image = torch.from_numpy(image).permute(2, 0, 1) / 65535
        return TF.normalize(image, MEAN, STD)

    (finding,) = alarms(None, dataset(root, make))
    assert finding.where == line_in(make, 1)
    assert 8 in numbers_in(finding.message)


@pytest.mark.parametrize("highest", [2, 3])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x]])
def test_class_ids_in_a_nested_dict_are_held_against_a_detector(root, highest, wrap):
    def make(image, _):
        boxes = torch.tensor([[0.5, 0.5, 0.2, 0.3], [0.3, 0.6, 0.1, 0.1]])
        labels = {"class_labels": torch.tensor([0, highest]), "boxes": boxes}
        return {"pixel_values": TF.to_tensor(image), "labels": wrap(labels)}

    backbone = torch.nn.Conv2d(3, 32, 32, 32)
    backbone.out_channels = 32
    anchors = detection.rpn.AnchorGenerator(((32,),), ((1.0,),))
    model = detection.FCOS(backbone, 3, min_size=64, max_size=128, anchor_generator=anchors)
    assert codes(None, dataset(root, make), model) == ["class-range"] * (highest == 3)


def test_boxes_that_a_hugging_face_processor_has_scaled_are_in_place(root):
    from transformers import YolosImageProcessor

    processor = YolosImageProcessor(size={"height": 64, "width": 64})
    record = {"bbox": [100, 50, 60, 46], "category_id": 1, "area": 1.0, "iscrowd": 0}

    def make(image, index):
        annotations = {"image_id": index, "annotations": [record]}
        made = processor(images=image, annotations=annotations, return_tensors="pt")
        return {"pixel_values": made["pixel_values"][0], "labels": made["labels"][0]}

    assert codes(None, dataset(root, make)) == []


@pytest.mark.parametrize("divisor", [1, 255])
def test_a_blend_that_looks_like_a_division_by_255_is_a_soft_target(root, divisor):
    def make(image, index):
        mask = np.float32(read(root, f"ids/{index}.png"))
        mask = mask / divisor
        mask = cv2.resize(mask, (WIDTH * 3 + 1, HEIGHT * 3 + 1))
        return cv2.resize(image, mask.shape[::-1]), mask

    assert codes(None, dataset(root, make)) == ["mask-rescaled"] * (divisor == 255)


@pytest.mark.parametrize("is_float_first", [True, False])
@pytest.mark.parametrize(
    ("harden", "is_wrong"),
    [
        (lambda x: x.long(), True),
        (lambda x: x == 1, True),
        (lambda x: x.round().long(), False),
        (lambda x: x > 0.5, False),
    ],
)
def test_a_blended_mask_is_rounded_and_not_cut(root, is_float_first, harden, is_wrong):
    def make(image, index):
        mask = PIL.Image.open(root / f"masks/{index}.png")
        if is_float_first:
            mask = TF.resize(TF.to_tensor(mask), [41, 67])
        else:
            mask = TF.to_tensor(TF.resize(mask, [41, 67]))
        return cv2.resize(image, (67, 41)), harden(mask)[0]

    assert codes(None, dataset(root, make)) == ["mask-interpolated"] * is_wrong


@pytest.mark.parametrize("threshold", [0, 127])
def test_boxes_around_the_noise_of_a_jpeg(root, threshold):
    def make(image, index):
        is_object = read(root, f"jpegs/{index}.jpg") > threshold
        count, ids = cv2.connectedComponents(is_object.astype(np.uint8))
        planes = torch.from_numpy(ids) == torch.arange(1, count)[:, None, None]
        return image, {"boxes": masks_to_boxes(planes)}

    assert codes(None, dataset(root, make)) == ["mask-values"] * (threshold == 0)


def read_boxes(root, index, width=WIDTH, height=HEIGHT):
    rows = np.loadtxt(root / f"masks/{index}.txt")[:, 1:]
    corners = np.c_[rows[:, :2] - rows[:, 2:] / 2, rows[:, :2] + rows[:, 2:] / 2]
    return corners * [width, height, width, height]


@pytest.mark.parametrize("is_in_a_file", [True, False])
@pytest.mark.parametrize("is_moved", [True, False])
@pytest.mark.parametrize(
    ("move", "move_boxes"),
    [
        (lambda x: x[5:, 7:], lambda x: x - [7, 5, 7, 5]),
        (lambda x: cv2.resize(x, (150, 90)), lambda x: x * 150 / 160),
        (lambda x: cv2.resize(x, (80, 48)), lambda x: x / 2),
    ],
)
def test_boxes_that_stay_behind_are_not_to_be_clipped(
    root, move, move_boxes, is_moved, is_in_a_file
):
    def make(image, index):
        boxes = read_boxes(root, index) if is_in_a_file else CORNERS
        return move(image), {"boxes": move_boxes(boxes) if is_moved else boxes}

    findings = alarms(None, dataset(root, make))
    assert [(bool(x.where), hides_boxes(x)) for x in findings] == [(True, False)] * (not is_moved)


@pytest.mark.parametrize(("clips", "code"), [(True, "box-invalid"), (False, "box-outside")])
def test_a_crop_by_hand_is_named_for_the_boxes_that_it_cuts_off(root, clips, code):
    def make(image, index):
        image = image[20:, 60:]
        boxes = read_boxes(root, index) - [60, 20, 60, 20]
        return image, {"boxes": boxes.clip(0) if clips else boxes}

    (finding,) = alarms(None, dataset(root, make))
    assert (finding.code, finding.where, hides_boxes(finding)) == (code, line_in(make, 1), True)


def test_sizes_that_are_taken_for_corners_are_not_to_be_dropped_after_a_crop(root):
    def make(image, _):
        boxes = np.c_[CORNERS[:, :2], CORNERS[:, 2:] - CORNERS[:, :2]]
        return image[:80, :120], {"boxes": boxes.clip(0, [120, 80, 120, 80])}

    (finding,) = alarms(None, dataset(root, make))
    assert (finding.code, hides_boxes(finding)) == ("box-invalid", False)


@pytest.mark.parametrize("order", [[0, 2], [2, 0]])
def test_a_flip_is_named_for_the_corners_that_it_swaps(root, order):
    def make(image, index):
        image = cv2.flip(image, 1)
        boxes = read_boxes(root, index)
        boxes[:, [0, 2]] = WIDTH - boxes[:, order]
        return image, {"boxes": boxes}

    expected = [(line_in(make, 1), False)] * (order == [0, 2])
    assert [(x.where, hides_boxes(x)) for x in alarms(None, dataset(root, make))] == expected


def test_a_slip_on_a_square_image_is_not_taken_for_y_first(root):
    def make(image, index):
        return cv2.resize(image, (100, 100)), {"boxes": read_boxes(root, index, 100, 100) + 0.25}

    (finding,) = alarms(None, dataset(root, make))
    assert (finding.code, hides_boxes(finding)) == ("box-outside", True)


def test_a_swapped_width_and_height_are_told_from_boxes_with_y_first(root):
    swapped = dataset(root, lambda x, n: (x, {"boxes": read_boxes(root, n, HEIGHT, WIDTH)}))
    (finding,) = alarms(None, swapped)
    assert (finding.code, finding.fix.split()[0]) == ("box-outside", "Swap")

    y_first = dataset(root, lambda x, n: (x, {"boxes": read_boxes(root, n)[:, [1, 0, 3, 2]]}))
    (note,) = diagnose(None, y_first)
    assert (note.severity, hides_boxes(note)) == ("note", False)


@pytest.mark.parametrize(
    ("declared", "boxes", "advised"),
    [("coco", CORNERS, "pascal_voc"), ("yolo", [[130, 73, 60, 46]], "yolo")],
)
def test_a_format_that_albumentations_refuses_is_named_at_its_call(root, declared, boxes, advised):
    steps = A.Compose([A.Resize(48, 80)], A.BboxParams(declared, ["labels"]))

    def make(image, _):
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        return steps(image=image, bboxes=boxes, labels=[0] * len(boxes))["image"]

    (finding,) = alarms(None, dataset(root, make))
    assert (finding.code, finding.where) == ("box-format", line_in(make, 2))
    assert f'A.BboxParams(format="{advised}")' in finding.fix


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("Letterbox needs a size", "step-failed"),
        ("nothing in /data/boxes/", "step-failed"),
        ("a box is outside", "box-outside"),
    ],
)
def test_boxes_explain_only_an_error_that_is_about_them(root, words, code):
    class Refuse(v2.Transform):
        def forward(self, image, target):
            raise ValueError(words)

    def make(image, _):
        boxes = tv_tensors.BoundingBoxes(CORNERS + 2, format="XYXY", canvas_size=(HEIGHT, WIDTH))
        return Refuse()(image, {"boxes": boxes})

    assert codes(None, dataset(root, make)) == [code]
