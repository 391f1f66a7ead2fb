"""COCO files give the objects that they hold, however a tool has spelled them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from tests import labelled
from tests.data.formats.helpers import EXPECTED, assert_names, objects_of, write_crowd_and_keypoints
from tests.helpers import picture
from tests.labelled import write
from vistx import VistxError, load_annotated

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


@given(st.lists(st.floats(-20, 100), min_size=6, max_size=16), st.integers(0, 99))
def test_coco_masks_are_those_of_pycocotools(tmp_path_factory, numbers, seed):
    document = labelled.coco_document()
    first, second, third = document["annotations"]
    first["segmentation"].append(numbers[: len(numbers) // 2 * 2])
    noise = np.asfortranarray(np.random.default_rng(seed).integers(0, 2, (40, 80), np.uint8))
    second["segmentation"] = {
        "size": [40, 80],
        "counts": coco_masks.encode(noise)["counts"].decode(),
    }
    third |= {"segmentation": {"size": [64, 32], "counts": [seed, 9, 2039 - seed]}, "iscrowd": 1}
    root = labelled.write_coco(tmp_path_factory.mktemp("coco"), document)
    oracle, dataset = COCO(root / "annotations/instances.json"), load_annotated(root)
    for index in (0, 1):
        expected = [oracle.annToMask(each) for each in oracle.imgToAnns[index + 7]]
        np.testing.assert_array_equal(dataset[index][1]["masks"], expected)
    assert load_annotated(root, crowds=False)[1][1]["masks"].shape == (0, 64, 32)


def test_coco_as_tools_write_it(tmp_path):
    document = labelled.coco_document()
    document["images"][0]["file_name"] = "C:\\Users\\x\\IMAGES\\A.PNG"
    del document["images"][1]["width"], document["annotations"][0]["bbox"]
    document["annotations"][2]["bbox"] = ["4", "16", "24.0", "32"]
    document["annotations"][1] |= {"segmentation": [], "keypoints": [50, 20, 2, 0, 0, 0]}
    dataset = load_annotated(labelled.write_coco(tmp_path, document) / "annotations/instances.json")
    assert (objects_of(dataset), dataset.skipped) == (EXPECTED, [])
    target = dataset[0][1]
    assert target["masks"].sum((1, 2)).tolist() == [256, 0]
    assert target["keypoints"][1, 0].tolist() == [50, 20]
    assert target["visibility"].tolist() == [[0, 0], [2, 0]]


@pytest.mark.parametrize(
    ("change", "values"),
    [
        ({"category_id": 99}, ["annotations[3]", "category 99"]),
        ({"image_id": 99}, ["image", "id 99"]),
        ({"bbox": [1, 2, 3]}, ["annotations[3]", "bbox", "[1, 2, 3]"]),
        ({"bbox": [1, 2, 3, None]}, ["annotations[3]", "bbox", "[1, 2, 3, None]"]),
        ({"segmentation": [[1, 2, 3]]}, ["annotations[3]", "polygon"]),
        (
            {"segmentation": {"size": [40, 80], "counts": [5]}},
            ["annotations[3]", "run lengths", "add up"],
        ),
        ({"segmentation": {"size": [9, 9], "counts": [81]}}, ["annotations[3]", "9×9"]),
        ({"keypoints": [1, 2]}, ["annotations[3]", "keypoints"]),
        ({"image_id": []}, ["annotations[3]"]),
    ],
)
def test_a_bad_coco_record_is_skipped_and_the_rest_opens(change, values, tmp_path):
    document = labelled.coco_document()
    document["annotations"].append(document["annotations"][0] | {"id": 50} | change)
    dataset = load_annotated(labelled.write_coco(tmp_path, document))
    ((name, said),) = dataset.skipped
    assert (name, objects_of(dataset)) == ("annotations/instances.json", EXPECTED)
    assert_names(said, *values)


def test_coco_classes_are_in_the_order_of_their_ids_over_all_files(tmp_path):
    for split, ids in (("train", ["10", "1"]), ("val", ["2", "10", "1"])):
        write(tmp_path / f"{split}/a.png", picture(8, 8))
        document = {
            "images": [{"id": 1, "file_name": "a.png"}],
            "annotations": [{"image_id": 1, "category_id": 10, "bbox": [0, 0, 4, 4]}],
            "categories": [{"id": key, "name": f"class {key}"} for key in ids],
        }
        write(tmp_path / f"{split}.json", json.dumps(document))
    dataset = load_annotated(tmp_path)
    assert dataset.classes == ["class 1", "class 2", "class 10"]
    assert [target["labels"].tolist() for _, target in dataset] == [[2], [2]]


def as_pairs(polygon):
    return np.reshape(polygon, (-1, 2)).tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda each: {"segmentation": as_pairs(each["segmentation"][0])},
        lambda each: {"segmentation": [as_pairs(each["segmentation"][0])]},
        lambda each: {"segmentation": [[], *each["segmentation"]]},
        lambda each: {"segmentation": [list(map(str, each["segmentation"][0]))]},
        lambda each: {"image_id": str(each["image_id"])},
        lambda each: {"image_id": f"{each['image_id']:06}"},
        lambda each: {
            "image_id": float(each["image_id"]),
            "category_id": f"{each['category_id']}.0",
        },
    ],
)
def test_coco_in_another_spelling_gives_what_pycocotools_gives_for_the_usual(change, tmp_path):
    oracle = COCO(labelled.write_coco(tmp_path / "usual") / "annotations/instances.json")
    document = labelled.coco_document()
    for each in document["annotations"]:
        each |= change(each)
    dataset = load_annotated(labelled.write_coco(tmp_path / "other", document))
    assert dataset.skipped == []
    for index in (0, 1):
        expected = [oracle.annToMask(each) for each in oracle.imgToAnns[index + 7]]
        np.testing.assert_array_equal(dataset[index][1]["masks"], expected)


def test_an_image_id_that_is_text_finds_annotations_that_are_numbers(tmp_path):
    document = labelled.coco_document()
    for each in document["images"]:
        each["id"] = str(each["id"])
    dataset = load_annotated(labelled.write_coco(tmp_path, document))
    assert [len(target["boxes"]) for _, target in dataset] == [2, 1, 0]


def test_a_polygon_of_two_corners_is_reported(tmp_path):
    document = labelled.coco_document()
    document["annotations"][0]["segmentation"] = [[8, 4, 24, 20]]
    dataset = load_annotated(labelled.write_coco(tmp_path, document))
    assert_names(dataset.skipped[0].reason, "annotations[0]", "polygon", "empty")


def test_crowds_are_marked(tmp_path):
    write_crowd_and_keypoints(tmp_path)
    assert [target["iscrowd"].tolist() for _, target in load_annotated(tmp_path)] == [
        [0, 1],
        [0],
        [],
    ]
    assert load_annotated(tmp_path, crowds=False)[0][1]["iscrowd"].tolist() == [0]


@pytest.mark.parametrize(
    ("name", "more"), [("image_info_test2017.json", {}), ("test.json", {"annotations": []})]
)
def test_the_images_of_a_coco_test_set_are_no_background(name, more, tmp_path):
    write(labelled.write_coco(tmp_path) / "test2017/x.png", picture(8, 8))
    document = {"images": [{"id": 1, "file_name": "x.png"}], "categories": [{"id": 0}]}
    write(tmp_path / "annotations" / name, json.dumps(document | more))
    dataset = load_annotated(tmp_path)
    assert (len(dataset), dataset.classes) == (3, labelled.CLASSES)
    assert [each.name for each in dataset.skipped] == [f"annotations/{name}"]
    with pytest.raises(VistxError, match=f"'test'.*annotations/{name}.*no annotations"):
        load_annotated(tmp_path, split="test")
