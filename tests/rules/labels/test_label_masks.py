"""Which outputs the rules of label masks judge, and against which image."""

import cv2
import numpy as np
import PIL.Image
import pytest
from torchvision.datasets import KittiFlow

import vistx
from tests.rules.labels.test_tables import Made
from vistx.data.bundled import MASKS, SAMPLE_SETS

PHOTOS = sorted(SAMPLE_SETS[MASKS].glob("images/*.jpg"))
LABEL_MASKS = sorted(SAMPLE_SETS[MASKS].glob("masks/*.png"))
SIZE = (128, 96)


def photo(index):
    return cv2.resize(np.array(PIL.Image.open(PHOTOS[index % len(PHOTOS)])), SIZE)


def mask(index, interpolation=cv2.INTER_NEAREST):
    ids = np.array(PIL.Image.open(LABEL_MASKS[index % len(PHOTOS)]))
    return cv2.resize(ids, SIZE, interpolation=interpolation)


def mirrored(array):
    return array[:, ::-1].copy()


def alarms(dataset, **options):
    return [each for each in vistx.diagnose(dataset, **options) if each.severity != "note"]


def codes(make, **options):
    return [each.code for each in alarms(Made(make), **options)]


def test_a_declared_role_wins():
    def named_mask(index):
        return {"image": mirrored(photo(index)), "mask": mask(index, cv2.INTER_LINEAR)}

    def named_depth(index):
        return {"image": photo(index), "depth": mask(index, cv2.INTER_LINEAR)}

    assert "mask-interpolated" in codes(named_mask)
    assert codes(named_mask, roles={"mask": "other"}) == []
    assert codes(named_depth) == []
    assert codes(named_depth, roles={"depth": "label mask"}) == ["mask-interpolated"]


@pytest.fixture(scope="module")
def mattes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mattes")
    for index in range(len(PHOTOS)):
        ids = np.array(PIL.Image.open(LABEL_MASKS[index]))
        matte = cv2.GaussianBlur(np.uint8(255) * (ids == 2), (0, 0), 4)
        PIL.Image.fromarray(matte).save(folder / f"{index}.png")
    return folder


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (np.copy, []),
        (mirrored, ["label-misaligned"]),
        (lambda image: image[:70, :110].copy(), ["label-size"]),
    ],
)
def test_a_matte_that_is_thresholded_is_a_label_mask(mattes, change, expected):
    def item(index):
        matte = cv2.resize(np.array(PIL.Image.open(mattes / f"{index}.png")), SIZE)
        return change(photo(index)), matte > 127

    assert codes(item) == expected


SEVERAL = {
    "pairs": lambda n, second: ((photo(n), mask(n)), (mirrored(photo(n + 1)), second)),
    "by key": lambda n, second: {
        "query_image": photo(n),
        "query_mask": mask(n),
        "support_images": [mirrored(photo(n + 1))],
        "support_masks": [second],
    },
    "by file": lambda n, second: (photo(n), mirrored(photo(n + 1)), second),
}


@pytest.mark.parametrize("layout", SEVERAL)
def test_a_label_mask_is_held_against_its_own_image_once(layout):
    def item(make_mask):
        return lambda index: SEVERAL[layout](index, make_mask(index + 1))

    assert codes(item(lambda index: mirrored(mask(index)))) == []
    assert codes(item(lambda index: mirrored(mask(index, cv2.INTER_LINEAR)))) == [
        "mask-interpolated"
    ]
    assert codes(item(lambda index: mirrored(mask(index))[:70, :110].copy())) == ["label-size"]


def test_the_valid_map_of_a_flow_set_is_no_label_mask(tmp_path):
    images = tmp_path / "KittiFlow/training/image_2"
    flows = tmp_path / "KittiFlow/training/flow_occ"
    images.mkdir(parents=True)
    flows.mkdir()
    rows, columns = np.mgrid[: SIZE[1], : SIZE[0]]
    for index in range(3):
        for frame in (10, 11):
            PIL.Image.fromarray(photo(index)).save(images / f"{index:06}_{frame}.png")
        stored = np.dstack([mask(index) > 1, 2**15 + 9 * rows, 2**15 + 7 * columns])
        cv2.imwrite(str(flows / f"{index:06}_10.png"), stored.astype(np.uint16))

    findings = vistx.diagnose(KittiFlow(tmp_path))
    assert findings == []
    assert findings.coverage.labels_followed == 0


@pytest.mark.parametrize("is_on_canvas", [False, True])
@pytest.mark.parametrize(
    ("interpolation", "expected"),
    [(cv2.INTER_NEAREST, []), (cv2.INTER_LINEAR, ["mask-interpolated"])],
)
def test_each_tile_of_a_mosaic_brings_classes_of_its_own(
    tmp_path, is_on_canvas, interpolation, expected
):
    for index, path in enumerate(LABEL_MASKS):
        ids = np.array(PIL.Image.open(path))
        PIL.Image.fromarray(ids * 3 + np.uint8(20 * (index % 2))).save(tmp_path / path.name)

    def tile(index, interpolation):
        ids = np.array(PIL.Image.open(tmp_path / LABEL_MASKS[index % len(PHOTOS)].name))
        return cv2.resize(ids, SIZE, interpolation=interpolation)

    def item(index):
        image = np.hstack([photo(index), photo(index + 1)])
        left = tile(index, cv2.INTER_NEAREST)
        right = tile(index + 1, interpolation)
        if not is_on_canvas:
            return image, np.hstack([left, right])
        canvas = np.zeros(image.shape[:2], np.uint8)
        canvas[:, : SIZE[0]] = left
        canvas[:, SIZE[0] :] = right
        return image, canvas

    assert codes(item) == expected
