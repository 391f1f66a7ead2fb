"""Labels through warps, mosaics and blends. Each faulty dataset has a sound twin."""

import random

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import vistx
from vistx.data.bundled import BOXES, MASKS, SAMPLE_SETS

SIDE = 160
GREY = 114


@pytest.fixture(scope="module")
def parks(tmp_path_factory):
    """The sample photos with their label masks, and a YOLO file of the boxes of its regions."""
    root = tmp_path_factory.mktemp("parks")
    for number, (image, target) in enumerate(vistx.load_annotated(SAMPLE_SETS[MASKS])):
        ids = np.asarray(target["segmentation"], np.uint8)
        image.save(root / f"{number}.jpg", quality=92)
        PIL.Image.fromarray(ids).save(root / f"{number}.png")
        rows = []
        for label in np.unique(ids)[1:]:
            _, _, regions, _ = cv2.connectedComponentsWithStats(np.uint8(ids == label))
            for left, top, width, height, _ in regions[1:]:
                box = left + width / 2, top + height / 2, width, height
                if 10 < min(width, height) <= max(width, height) < 150:
                    rows.append([label, *np.divide(box, ids.shape[::-1] * 2)])
        np.savetxt(root / f"{number}.txt", rows, "%.6f")
    return root


class Parks(torch.utils.data.Dataset):
    """Its item is `make(self, index)`. It holds its boxes as YOLOv5 does."""

    def __init__(self, root, make):
        self.files = [str(path) for path in sorted(root.glob("*.jpg"))]
        self.labels = [np.loadtxt(file[:-3] + "txt", ndmin=2) for file in self.files]
        self.make = make

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.make(self, index)

    def image(self, index):
        return cv2.cvtColor(cv2.imread(self.files[index]), cv2.COLOR_BGR2RGB)

    def mask(self, index):
        return cv2.imread(self.files[index][:-3] + "png", cv2.IMREAD_GRAYSCALE)

    def boxes(self, index, size):
        """(N, 4) corners in an image of that size."""
        centres, sides = self.labels[index][:, 1:3], self.labels[index][:, 3:]
        return np.hstack([centres - sides / 2, centres + sides / 2]) * np.tile(size[1::-1], 2)

    def tiles(self, index):
        return [index, *random.sample([x for x in range(len(self)) if x != index], 3)]


def misaligned(findings):
    return [each for each in findings if each.code == "label-misaligned"]


def assert_followed_and_quiet(findings, at_least=8):
    assert [each for each in findings if each.severity != "note"] == []
    assert findings.coverage.labels_followed >= at_least


TORCHVISION_WARPS = {
    "elastic": v2.ElasticTransform(400.0, 8.0, fill={tv_tensors.Mask: 255, "others": 0}),
    "perspective": v2.RandomPerspective(0.5, p=1, fill={tv_tensors.Mask: 255, "others": 0}),
}


@pytest.mark.parametrize("name", TORCHVISION_WARPS)
@pytest.mark.parametrize("fault", ["", "left behind", "own draw"])
def test_a_label_mask_is_followed_through_torchvisions_warps(parks, name, fault):
    warp = TORCHVISION_WARPS[name]

    def make(self, index):
        image = v2.functional.to_image(self.image(index))
        mask = tv_tensors.Mask(self.mask(index))
        if fault:
            return warp(image), warp(mask) if fault == "own draw" else mask
        return warp(image, mask)

    findings = vistx.diagnose(Parks(parks, make))
    if fault:
        (found,) = misaligned(findings)
        assert found.step == type(warp).__name__
        assert len(found.indices) >= 6
    else:
        assert misaligned(findings) == []
        assert findings.coverage.labels_followed == 8


ALBUMENTATIONS_WARPS = [
    A.ElasticTransform(900, 12, p=1),
    A.GridDistortion(distort_limit=0.5, p=1),
    A.OpticalDistortion((0.6, 0.8), p=1),
    A.ThinPlateSpline((0.1, 0.15), p=1),
    A.Perspective((0.15, 0.2), p=1),
]


@pytest.mark.parametrize("warp", ALBUMENTATIONS_WARPS, ids=lambda step: type(step).__name__)
@pytest.mark.parametrize("label", ["mask", "bboxes", "keypoints"])
def test_labels_are_followed_through_albumentations_warps(parks, warp, label):
    transform = A.Compose(
        [warp],
        A.BboxParams("pascal_voc", clip=True) if label == "bboxes" else None,
        A.KeypointParams("xy", remove_invisible=False) if label == "keypoints" else None,
    )

    def dataset(is_sound):
        def make(self, index):
            image = self.image(index)
            boxes = self.boxes(index, image.shape)
            labels = {"bboxes": boxes, "keypoints": (boxes[:, :2] + boxes[:, 2:]) / 2}
            own = self.mask(index) if label == "mask" else labels[label]
            made = transform(image=image, **{label: own})
            return {"image": made["image"], label: made[label] if is_sound else own}

        return Parks(parks, make)

    sound = vistx.diagnose(dataset(True))
    assert misaligned(sound) == []
    assert sound.coverage.labels_followed == 8
    (found,) = misaligned(vistx.diagnose(dataset(False)))
    assert found.step == type(warp).__name__


def paste(canvas, tile, place, centre):
    """Lay a tile against the centre, as YOLOv5 does, and return the offset of its pixels."""
    height, width = tile.shape[:2]
    left = centre[0] - width * (place % 2 == 0)
    top = centre[1] - height * (place < 2)
    rows = slice(max(top, 0), min(top + height, 2 * SIDE))
    columns = slice(max(left, 0), min(left + width, 2 * SIDE))
    own = np.s_[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
    canvas[rows, columns] = tile[own]
    return np.array([left, top])


def fitted(picture, interpolation):
    zoom = SIDE / max(picture.shape[:2])
    return cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=interpolation)


def random_matrix(degrees):
    matrix = cv2.getRotationMatrix2D((SIDE, SIDE), random.uniform(-degrees, degrees), 0.9)
    return matrix + np.array([[0, 0, random.uniform(-50, -30)], [0, 0, random.uniform(-50, -30)]])


def warped(image, matrix, flags=cv2.INTER_LINEAR, fill=GREY):
    return cv2.warpAffine(image, matrix, (240, 240), flags=flags, borderValue=(fill,) * 3)


def yolo_mosaic(self, index, fault, degrees=0):
    centre = [random.randint(SIDE - 30, SIDE + 30) for _ in range(2)]
    rows = []
    for place, other in enumerate(self.tiles(index)):
        tile = fitted(self.image(other), cv2.INTER_LINEAR)
        if place == 0:
            canvas = np.full((2 * SIDE, 2 * SIDE, tile.shape[2]), GREY, np.uint8)
        offset = paste(canvas, tile, place, centre)
        offset = {"no offset": offset * 0, "swapped offset": offset[::-1]}.get(fault, offset)
        boxes = self.boxes(other, tile.shape) + np.tile(offset, 2)
        rows.append(np.column_stack([self.labels[other][:, 0], boxes.clip(0, 2 * SIDE)]))
    table = np.vstack(rows)

    matrix = random_matrix(degrees)
    image = warped(canvas, matrix)
    if fault != "not warped":
        corners = table[:, [1, 2, 3, 2, 3, 4, 1, 4]].reshape(-1, 4, 2) @ matrix[:, :2].T
        table[:, 1:] = np.hstack([corners.min(1), corners.max(1)]) + np.tile(matrix[:, 2], 2)
    table[:, 1:] = table[:, 1:].clip(0, 240)
    return image, table[(table[:, 3:] - table[:, 1:3]).min(1) > 3]


def yolo_item(self, index, fault, degrees=0, is_mixed_up=False):
    image, table = yolo_mosaic(self, index, fault, degrees)
    if is_mixed_up:
        other, more = yolo_mosaic(self, (index + 3) % len(self), fault, degrees)
        image = (image * 0.55 + other * 0.45).astype(np.uint8)
        table = np.vstack([table, more])
    shares = np.hstack([table[:, 1:3] + table[:, 3:], 2 * (table[:, 3:] - table[:, 1:3])]) / 480
    if random.random() < 0.5:
        image = np.fliplr(image)
        shares[:, 0] = shares[:, 0] if fault == "not flipped" else 1 - shares[:, 0]
    targets = np.column_stack([np.zeros(len(table)), table[:, 0], shares])
    image = np.ascontiguousarray(image.transpose(2, 0, 1))
    return torch.from_numpy(image), torch.from_numpy(targets).float()


@pytest.mark.parametrize(("degrees", "is_mixed_up"), [(0, False), (10, False), (0, True)])
def test_the_boxes_of_a_yolo_mosaic_are_followed(parks, degrees, is_mixed_up):
    dataset = Parks(parks, lambda self, index: yolo_item(self, index, "", degrees, is_mixed_up))
    assert_followed_and_quiet(vistx.diagnose(dataset))


@pytest.mark.parametrize("fault", ["no offset", "swapped offset", "not warped", "not flipped"])
def test_a_wrong_move_of_a_mosaics_boxes_is_found(parks, fault):
    findings = vistx.diagnose(Parks(parks, lambda self, index: yolo_item(self, index, fault)))
    (found,) = misaligned(findings)
    assert len(found.indices) >= 3
    assert (found.step == "warpAffine") == (fault == "not warped")


@pytest.mark.parametrize("fault", ["", "offset", "order", "not warped"])
def test_the_label_mask_of_a_mosaic_is_followed(parks, fault):
    def make(self, index):
        centre = np.array([random.randint(SIDE - 30, SIDE + 30) for _ in range(2)])
        canvas = np.full((2 * SIDE, 2 * SIDE, 3), GREY, np.uint8)
        classes = np.full((2 * SIDE, 2 * SIDE), 255, np.uint8)
        for place, other in enumerate(self.tiles(index)):
            paste(canvas, fitted(self.image(other), cv2.INTER_LINEAR), place, centre)
            mask = fitted(self.mask(other), cv2.INTER_NEAREST)
            own_place = 3 - place if fault == "order" else place
            paste(classes, mask, own_place, centre + 14 * (fault == "offset"))
        matrix = random_matrix(10)
        if fault == "not warped":
            return warped(canvas, matrix), classes[:240, :240]
        return warped(canvas, matrix), warped(classes, matrix, cv2.INTER_NEAREST, 255)

    findings = vistx.diagnose(Parks(parks, make))
    if fault:
        assert len(misaligned(findings)[0].indices) >= 6
    else:
        assert_followed_and_quiet(findings)


def test_a_mosaic_that_pillow_pastes_may_repeat_an_image(parks):
    def make(self, index):
        canvas = PIL.Image.new("RGB", (256, 192))
        classes = PIL.Image.new("L", (256, 192))
        for place, other in enumerate([index, 0, index, 1]):
            corner = place % 2 * 128, place // 2 * 96
            canvas.paste(PIL.Image.fromarray(self.image(other)).resize((128, 96)), corner)
            classes.paste(PIL.Image.fromarray(self.mask(other)).resize((128, 96), 0), corner)
        return np.array(canvas), np.array(classes)

    assert_followed_and_quiet(vistx.diagnose(Parks(parks, make)))


@pytest.mark.parametrize("fault", ["", "no offset"])
def test_the_keypoints_of_a_mosaic_are_followed(parks, fault):
    def make(self, index):
        canvas = np.full((2 * SIDE, 2 * SIDE, 3), GREY, np.uint8)
        points = []
        for place, other in enumerate(self.tiles(index)):
            tile = fitted(self.image(other), cv2.INTER_LINEAR)
            offset = paste(canvas, tile, place, (SIDE, SIDE))
            points.append(self.labels[other][:, 1:3] * tile.shape[1::-1] + offset * (not fault))
        return {"image": canvas, "keypoints": np.vstack(points)[:, None]}

    findings = vistx.diagnose(Parks(parks, make))
    if fault:
        assert len(misaligned(findings)[0].indices) >= 6
    else:
        assert_followed_and_quiet(findings)


@pytest.mark.parametrize("label", ["mask", "bboxes"])
@pytest.mark.parametrize("is_flipped_alone", [False, True])
def test_labels_are_followed_through_albumentations_mosaic(parks, label, is_flipped_alone):
    mosaic = A.Mosaic(target_size=(256, 256), cell_shape=(160, 160), fill_mask=255, p=1)
    formats = A.BboxParams("pascal_voc", clip=True) if label == "bboxes" else None
    transform = A.Compose([mosaic], formats)

    def make(self, index):
        tiles = []
        for other in self.tiles(index):
            image = self.image(other)
            own = self.mask(other) if label == "mask" else self.boxes(other, image.shape)
            tiles.append({"image": image, label: own})
        made = transform(**tiles[0], mosaic_metadata=tiles[1:])
        image = made["image"][:, ::-1].copy() if is_flipped_alone else made["image"]
        return {"image": image, label: made[label]}

    findings = vistx.diagnose(Parks(parks, make))
    if is_flipped_alone:
        assert len(misaligned(findings)[0].indices) >= 6
    else:
        assert_followed_and_quiet(findings)
        assert findings.coverage.padding_known == 8


@pytest.mark.parametrize("is_flipped_alone", [False, True])
def test_both_label_masks_of_a_mixup_are_followed(parks, is_flipped_alone):
    def make(self, index):
        indices = self.tiles(index)[:2]
        first, second = [cv2.resize(self.image(each), (128, 96)) for each in indices]
        masks = [cv2.resize(self.mask(each), (128, 96), interpolation=0) for each in indices]
        second = cv2.flip(second, 1)
        masks[1] = masks[1] if is_flipped_alone else cv2.flip(masks[1], 1)
        image = cv2.addWeighted(first, 0.6, second, 0.4, 0)
        return {"image": image, "mask_a": masks[0], "mask_b": masks[1]}

    findings = vistx.diagnose(Parks(parks, make))
    if is_flipped_alone:
        assert misaligned(findings)[0].step == "flip"
    else:
        assert_followed_and_quiet(findings)


def test_labels_that_cannot_be_held_against_anything_are_not_called_followed(parks):
    def make(self, index):
        image = self.image(index)
        rows = np.sort(np.random.default_rng(index).uniform(5, 90, (3, 2, 2)), 1).reshape(3, 4)
        return {"image": cv2.resize(image, (128, 96)), "boxes": rows}

    findings = vistx.diagnose(Parks(parks, make))
    assert misaligned(findings) == []
    assert (findings.coverage.labels_followed, findings.coverage.labels_not_followed) == (0, 8)
    assert "not followed" in str(findings.coverage)
    assert [each.checked for each in findings.coverage.outputs] == [8, 0]


def test_keypoints_as_shares_of_a_side_are_followed(parks):
    def make(self, index):
        image = cv2.resize(self.image(index), (128, 96))
        return {"image": image, "keypoints": self.labels[index][:, None, 1:3]}

    assert_followed_and_quiet(vistx.diagnose(Parks(parks, make)))


@pytest.mark.parametrize("seed", range(3))
def test_keypoints_are_followed_when_a_crop_drops_their_objects(seed):
    steps = [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.RandomHorizontalFlip()]
    findings = vistx.diagnose(v2.Compose(steps), SAMPLE_SETS[BOXES], seed=seed)
    assert [each.code for each in findings if each.severity != "note"] == ["keypoints-not-swapped"]
    assert findings.coverage.labels_followed == 8
