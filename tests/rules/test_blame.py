"""Findings name the true cause, and give no advice that would hide it."""

import re

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

import vistx
from tests import labelled
from tests.datasets import Files, mask_of
from tests.helpers import picture
from vistx import diagnose
from vistx import transforms as T


def alarms(*arguments):
    return [each for each in diagnose(*arguments) if each.severity != "note"]


def found(code, *arguments):
    return [each for each in diagnose(*arguments) if each.code == code]


def hides_boxes(finding):
    return bool(finding.fixed or re.search("clip|clamp|sanitize|filter|keep", finding.fix, re.I))


def with_boxes(root, corners, transform=None, form="XYXY"):
    """The first photo, of 50 by 60 pixels, has these boxes, and the others a sound one."""

    def make(self, path):
        image = PIL.Image.open(path)
        own = corners if path.endswith("0.png") else [[5, 5, 20, 20]]
        if not transform:
            return TF.to_tensor(image), {"boxes": torch.tensor(own).float()}
        boxes = tv_tensors.BoundingBoxes(own, format=form, canvas_size=image.size[::-1])
        return self.transform(image, {"boxes": boxes, "labels": torch.ones(len(own))})

    return Files(root, make, transform=transform)


AS_IT_IS = v2.Compose([v2.ToImage()])


@pytest.mark.parametrize(
    ("corners", "transform", "form"),
    [
        ([[30, 25, 55, 45]], AS_IT_IS, "XYWH"),
        ([[30, 25, 10, 10]], AS_IT_IS, "XYXY"),
        ([[30, 25, 110, 90]], AS_IT_IS, "XYXY"),
        ([[30, 25, 110, 90]], None, ""),
        ([[130, 125, 150, 140]], v2.Compose([v2.RandomHorizontalFlip(1)]), "XYXY"),
    ],
)
def test_boxes_that_do_not_belong_to_their_image_are_not_to_be_clipped(
    photos, corners, transform, form
):
    (finding,) = alarms(None, with_boxes(photos, corners, transform, form))
    assert finding.code in ("box-outside", "box-invalid")
    assert (finding.images, finding.step) == (["0.png"], None)
    assert not hides_boxes(finding)


def test_corners_that_a_flip_by_hand_has_swapped_are_not_to_be_dropped(photos):
    def make(self, path):
        image = TF.hflip(PIL.Image.open(path))
        return image, {"boxes": torch.tensor([[image.width - 20.0, 30, image.width - 55, 45]])}

    (finding,) = found("box-invalid", None, Files(photos, make))
    assert not hides_boxes(finding)


def test_a_box_a_little_past_the_edge_is_to_be_clipped(photos):
    (finding,) = alarms(None, with_boxes(photos, [[30, 25, 62, 45]], AS_IT_IS))
    assert finding.code == "box-outside"
    assert hides_boxes(finding)


def test_a_box_that_a_crop_by_hand_leaves_outside_is_to_be_clipped(photos):
    def make(self, path):
        image = PIL.Image.open(path).crop((20, 20, 45, 45))
        return image, {"boxes": torch.tensor([[5.0, 5, 40, 40]]) - 20}

    (finding,) = alarms(None, Files(photos, make))
    assert finding.code == "box-outside"
    assert hides_boxes(finding)


def test_the_whole_of_a_partly_seen_object_may_be_clamped(photos):
    clamp = v2.Compose([v2.ClampBoundingBoxes()])
    assert alarms(None, with_boxes(photos, [[30, 25, 50, 120]], clamp)) == []


def test_albumentations_is_not_told_to_clip_boxes_of_another_format(photos):
    augment = A.Compose([A.HorizontalFlip()], A.BboxParams("coco", ["labels"]))

    def make(self, path):
        box = [30, 25, 55, 45] if path.endswith("0.png") else [5, 5, 20, 20]
        return augment(image=cv2.imread(path), bboxes=[box], labels=[0])["image"]

    (finding,) = alarms(None, Files(photos, make))
    assert finding.severity == "error"
    assert not hides_boxes(finding)


@pytest.mark.parametrize(
    "steps",
    [[v2.Identity()], [v2.RandomAffine(5)], [v2.RandomAffine(5), v2.SanitizeBoundingBoxes()]],
)
def test_one_yolo_line_in_pixels_is_blamed_on_the_loading(tmp_path, steps):
    labelled.write_yolo(tmp_path)
    labelled.write(tmp_path / "labels/a.txt", "0 16 12 16 16\n2 0.7 0.5 0.4 0.6")
    (finding,) = (x for x in alarms(v2.Compose(steps), tmp_path) if x.code != "fill-seam")
    assert (finding.step, len(finding.images)) == (None, 1)
    assert not hides_boxes(finding)


@pytest.mark.parametrize("is_turned", [True, False])
def test_a_large_box_that_stays_behind_in_a_rotation(tmp_path, is_turned):
    labelled.write(tmp_path / "photos/a/0.png", picture(9, 9).resize((200, 200), 2))
    rotate = v2.RandomRotation((25, 30))

    def make(self, path):
        image = PIL.Image.open(path)
        boxes = tv_tensors.BoundingBoxes(
            [[20, 70, 120, 150]], format="XYXY", canvas_size=(200, 200)
        )
        image, turned = rotate(image, boxes)
        return image, turned if is_turned else boxes

    assert len(found("label-misaligned", None, Files(tmp_path, make))) == (not is_turned)


def test_each_box_without_area_is_quoted_where_it_arose(photos):
    corners = [[1, 2, 5, 6], [25, 20, 25, 30], [24, 21, 33, 29]]
    crop = v2.Compose([v2.CenterCrop(30)])
    findings = found("box-invalid", None, with_boxes(photos, corners, crop))
    messages = {each.step: each.message for each in findings}
    assert messages.keys() == {None, "CenterCrop"}
    assert "[25, 20, 25, 30]" in messages[None]
    assert "[0, 0, 0, 0]" in messages["CenterCrop"]


def test_a_step_that_moves_nothing_is_not_blamed_for_a_box(photos):
    def cropped(image, boxes):
        image = TF.to_tensor(image.crop((20, 20, 45, 45)))
        return image, {"boxes": (boxes - 20).clip(0, 25)}

    boxes = torch.tensor([[2.0, 22, 9, 29], [25, 25, 40, 40]])
    dataset = Files(photos, lambda _, path: cropped(PIL.Image.open(path), boxes))
    (finding,) = found("box-invalid", None, dataset)
    assert finding.step == "crop"


@pytest.mark.parametrize("suffix", ["npy", "tif"])
def test_nan_in_a_file_is_blamed_on_the_file(tmp_path, suffix):
    values = np.array(picture(20, 20).convert("F")) / 255
    values[3, 4] = np.nan
    (tmp_path / "photos/a").mkdir(parents=True)
    path = tmp_path / f"photos/a/0.{suffix}"
    np.save(path, values) if suffix == "npy" else PIL.Image.fromarray(values).save(path)

    def read(path):
        stored = np.load(path) if suffix == "npy" else np.array(PIL.Image.open(path))
        return torch.from_numpy(stored)[None]

    (stored,) = alarms(None, Files(tmp_path, lambda _, path: read(path) / 2))
    assert (stored.code, stored.step) == ("not-finite", None)
    assert "divi" not in stored.fix

    def cleaned_and_divided(self, path):
        image = torch.nan_to_num(read(path))
        return image / image.min()

    (made,) = alarms(None, Files(tmp_path, cleaned_and_divided))
    assert made.where.endswith(f":{cleaned_and_divided.__code__.co_firstlineno + 2}")
    assert "divi" in made.fix


@pytest.mark.parametrize(
    ("code", "step", "sizes", "quoted"),
    [
        ("aspect-distorted", v2.Resize((32, 32)), [(20, 32), (20, 150), (20, 60)], "7.5"),
        ("content-cropped", v2.CenterCrop(20), [(30, 30), (100, 80), (40, 40)], "95%"),
        ("silent-pad", v2.CenterCrop(20), [(19, 20), (10, 10), (15, 15)], "75%"),
        ("mostly-padding", T.PadToSize(40), [(25, 25), (8, 10), (20, 20)], "95%"),
    ],
)
def test_the_worst_image_is_the_example(code, step, sizes, quoted):
    (finding,) = found(code, step, [picture(*size) for size in sizes])
    assert finding.images[0] == "item 1"
    assert quoted in finding.message


def on_white(height, width):
    image = PIL.Image.new("RGB", (width, height), "white")
    image.paste(picture(10, 10), (8, 8))
    return image


SAME, VARIED = [(30, 30)] * 3, [(30, 30), (24, 40), (44, 36)]


@pytest.mark.parametrize(
    ("steps", "sizes", "severity", "tells_size"),
    [
        ([T.PadToSize(48)], VARIED, "warning", True),
        ([T.PadToSize(48)], SAME, "note", False),
        ([v2.Pad(4)], VARIED, "note", False),
        ([v2.Resize((32, 32)), v2.Pad(4)], VARIED, "note", False),
        ([v2.RandomRotation((20, 40))], VARIED, "warning", False),
        ([v2.Pad(4), v2.RandomCrop(30)], SAME, "warning", False),
    ],
)
def test_a_frame_gives_sizes_away_only_if_it_depends_on_them(steps, sizes, severity, tells_size):
    (finding,) = found("fill-seam", v2.Compose(steps), [on_white(*size) for size in sizes])
    assert (finding.severity, "gives away" in finding.message) == (severity, tells_size)


@pytest.mark.parametrize(
    ("brightness", "divisor", "is_wrong"),
    [(1, 1, False), (0.3, 1, False), (0.02, 1, False), (1, 255, True)],
)
def test_a_white_canvas_is_held_against_the_scale_of_its_image(
    photos, brightness, divisor, is_wrong
):
    def make(self, path):
        image = (cv2.imread(path) * brightness).astype(np.uint8)
        image = image / np.float32(divisor) if is_wrong else image
        canvas = np.full((100, 100, 3), 255, np.float32)
        canvas[: image.shape[0], : image.shape[1]] = image
        return canvas

    assert len(found("fill-range", None, Files(photos, make))) == is_wrong


def with_masks(root, change, *, is_flipped=True):
    flip = v2.RandomHorizontalFlip()

    def make(self, path):
        image, mask = PIL.Image.open(path), tv_tensors.Mask(mask_of(path))
        if is_flipped:
            image, mask = flip(image, mask)
        image, mask = change(image, mask[0])
        return TF.to_tensor(image), mask

    return Files(root, make)


def mirror_padded(image, mask):
    return TF.pad(image, 10, padding_mode="reflect"), mask


def resized_alone(image, mask):
    return image.resize((37, 37)), mask


def tiles(image, mask):
    padded = np.pad(np.array(image), ((9, 9), (9, 9), (0, 0)), "symmetric")
    return padded[4:58, 2:56].copy(), mask[4:40, 2:38]


@pytest.mark.parametrize(
    ("change", "is_flipped"),
    [
        (mirror_padded, True),
        (tiles, True),
        (lambda image, mask: (image, mask[6:-6, 6:-6]), True),
        (resized_alone, False),
        (lambda image, mask: (T.Letterbox(37)(image), mask), False),
    ],
)
def test_a_label_mask_of_another_size_that_a_model_can_use(photos, change, is_flipped):
    assert alarms(None, with_masks(photos, change, is_flipped=is_flipped)) == []


@pytest.mark.parametrize(
    ("change", "is_flipped", "code"),
    [
        (resized_alone, True, "label-size"),
        (lambda image, mask: (TF.pad(image, 10), mask), True, "label-size"),
        (lambda image, mask: (TF.center_crop(image, 37), mask), False, "label-size"),
        (lambda image, mask: (image, mask[:-7]), False, "label-size"),
        (lambda image, mask: mirror_padded(TF.hflip(image), mask), False, "label-misaligned"),
    ],
)
def test_a_label_mask_of_another_size_that_none_can(photos, change, is_flipped, code):
    dataset = with_masks(photos, change, is_flipped=is_flipped)
    assert [each.code for each in alarms(None, dataset)] == [code]


def test_the_middle_of_a_label_mask_with_one_small_object(tmp_path):
    mask = cv2.circle(np.zeros((300, 300), np.uint8), (140, 170), 9, 1, -1)
    labelled.write(tmp_path / "photos/a/0.png", picture(9, 9).resize((300, 300), 2))
    labelled.write(tmp_path / "masks/0.png", PIL.Image.fromarray(mask))
    dataset = with_masks(tmp_path, lambda image, mask: (image, mask[50:-50, 50:-50]))
    assert alarms(None, dataset) == []


@pytest.mark.parametrize(
    ("target", "is_wrong"),
    [
        (lambda mask: TF.to_tensor(TF.resize(mask.point([0, 0] + [255] * 254), [33, 33])), False),
        (lambda mask: cv2.resize(np.float32(np.array(mask) == 2), (33, 33)), False),
        (lambda mask: cv2.resize(np.float32(mask), (33, 33)), True),
        (lambda mask: cv2.resize(np.float32(mask) * 255 - 255, (33, 33)), True),
    ],
)
def test_blending_two_classes_makes_a_soft_target_only_from_0_to_1(photos, target, is_wrong):
    def make(self, path):
        return TF.to_tensor(PIL.Image.open(path).resize((33, 33))), target(mask_of(path))

    codes = [each.code for each in alarms(None, Files(photos, make))]
    assert codes == ["mask-interpolated"] * is_wrong


def test_the_foreground_of_two_classes_is_not_taken_for_an_ignore_index(photos):
    def make(self, path):
        mask = np.array(mask_of(path))
        return TF.pad(PIL.Image.open(path), 8), np.pad(mask > 127, 8)

    for path in (photos / "masks").iterdir():
        PIL.Image.open(path).point([0, 0] + [255] * 254).save(path)
    (finding,) = found("mask-fill", None, Files(photos, make))
    assert finding.severity == "note"


def test_a_mistake_inside_a_compose_names_the_lines_that_call_it(photos):
    def make(self, path):
        image = self.transform(PIL.Image.open(path))
        mask = self.transform(tv_tensors.Mask(mask_of(path)))
        return image, mask

    steps = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip()])
    (finding,) = alarms(None, Files(photos, make, transform=steps))
    lines = [f"test_blame.py:{make.__code__.co_firstlineno + n}" for n in (1, 2)]
    assert (finding.code, finding.positions, finding.where) == ("label-misaligned", (2,), lines[0])
    assert all(line in finding.message for line in lines)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.CenterCrop(99)],
        [v1.RandomCrop(99)],
        [v1.RandomApply([v1.CenterCrop(99)], 1)],
        [v1.ToTensor],
    ],
)
def test_any_step_of_a_datasets_compose_names_its_line(photos, steps):
    def make(self, path):
        return self.transform(PIL.Image.open(path))

    (finding,) = alarms(None, Files(photos, make, transform=v1.Compose(steps)))
    assert finding.where == f"test_blame.py:{make.__code__.co_firstlineno + 1}"
    assert finding.where in finding.message
    (bare,) = alarms(v1.Compose(steps), vistx.load_images(photos / "photos"))
    assert ".py" not in bare.message
