"""No object vanishes or changes its meaning on the way from the file to the target."""

import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from torch.utils.data import Dataset
from torchvision.transforms import v2

import vistx
from tests import labelled
from tests.helpers import picture
from tests.labelled import voc_text, write
from vistx import VistxError, load_annotated

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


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
    assert "its mask is empty" in dataset.skipped[0].reason


def write_crowd_and_keypoints(root):
    """The first image has a person at x from 8 to 24, and a crowd from 40 to 72."""
    document = labelled.coco_document()
    document["annotations"][0]["keypoints"] = [10, 6, 2, 20, 18, 1]
    document["annotations"][1] |= {"iscrowd": 1, "keypoints": [[42, 12, 2], [70, 30, 2]]}
    return labelled.write_coco(root, document)


def test_crowds_are_marked(tmp_path):
    write_crowd_and_keypoints(tmp_path)
    assert [target["iscrowd"].tolist() for _, target in load_annotated(tmp_path)] == [
        [0, 1],
        [0],
        [],
    ]
    assert load_annotated(tmp_path, crowds=False)[0][1]["iscrowd"].tolist() == [0]


CROP = v2.Pad([-50, 0, 0, 0])
SANITIZE = v2.SanitizeBoundingBoxes()


@pytest.mark.parametrize(
    "steps",
    [
        [CROP, SANITIZE],
        [CROP, v2.Pad([20, 0, 0, 0]), v2.RandomHorizontalFlip(1), SANITIZE],
        [v2.RandomApply([CROP, SANITIZE], 1)],
        [v2.RandomApply(torch.nn.ModuleList([CROP]), 1), v2.RandomChoice([v2.Compose([SANITIZE])])],
    ],
)
def test_rows_follow_their_boxes_and_a_keypoint_that_is_cut_off_is_not_visible(steps, tmp_path):
    dataset = load_annotated(write_crowd_and_keypoints(tmp_path), transforms=v2.Compose(steps))
    for target in (dataset[0][1], vistx.watch(dataset, 0).targets):
        assert (len(target["boxes"]), len(target["keypoints"])) == (1, 1)
        assert (target["iscrowd"].tolist(), target["visibility"].tolist()) == ([1], [[0, 2]])
    shown = vistx.show(dataset).tiles[0][1].labels
    assert np.isfinite(shown.points).all(2).tolist() == [[False, True]]


def test_a_set_inside_a_dataset_shows_only_its_own_steps(tmp_path):
    inner = load_annotated(write_crowd_and_keypoints(tmp_path))
    inner.transforms = v2.Compose([CROP, SANITIZE])

    class Outer(Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return inner[index]

    assert [step.name for step in vistx.watch(Outer(), 0).steps] == ["Pad", "SanitizeBoundingBoxes"]


def test_a_flip_keeps_a_keypoint_in_the_last_pixel(tmp_path):
    document = labelled.coco_document()
    document["annotations"][0]["keypoints"] = [79.6, 39.6, 2]
    flip = v2.RandomHorizontalFlip(1)
    dataset = load_annotated(labelled.write_coco(tmp_path, document), transforms=flip)
    assert dataset[0][1]["visibility"].tolist() == [[2], [0]]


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
    with pytest.raises(VistxError, match="no annotations"):
        load_annotated(tmp_path, split="test")


@pytest.mark.parametrize("name", labelled.WRITERS)
def test_an_image_whose_only_object_is_bad_is_no_background(name, tmp_path):
    document = labelled.coco_document()
    document["annotations"][2]["bbox"] = [1, 2]
    bad = {
        "coco": ("annotations/instances.json", json.dumps(document)),
        "yolo": ("labels/b é.txt", "1 .5 .5 .5"),
        "voc": ("Annotations/b é.xml", voc_text("", (64, 32), [(1, ("", 1, 2, 3))])),
    }
    path, text = bad[name]
    write(labelled.WRITERS[name](tmp_path) / path, text)
    dataset = load_annotated(tmp_path)
    assert [each.rpartition("/")[2] for each in dataset.names] == ["a.png", "c.png"]
    assert {each.name for each in dataset.skipped} == {path}


@pytest.mark.parametrize("polygons", [False, True])
def test_yolo_lines_may_end_in_a_confidence(polygons, tmp_path):
    expected = [
        target for _, target in load_annotated(labelled.write_yolo(tmp_path, polygons=polygons))
    ]
    for path in tmp_path.glob("labels/*"):
        path.write_text(path.read_text().replace("\n", " 0.87\n"))
    dataset = load_annotated(tmp_path)
    assert dataset.skipped == []
    torch.testing.assert_close([target for _, target in dataset], expected)


def test_a_pose_may_end_in_a_confidence_and_is_never_taken_for_a_polygon(tmp_path):
    write(tmp_path / "a.png", picture(100, 200))
    write(tmp_path / "a.txt", "0 .5 .5 .4 .4  .4 .4 .98  .6 .5 .91  .5 .6 .02  .87\n" * 2)
    with pytest.raises(VistxError, match="yolo-poses"):
        load_annotated(tmp_path)
    expected = [[80, 40], [120, 50], [100, 60]]
    assert load_annotated(tmp_path, format="yolo-poses")[0][1]["keypoints"][0].tolist() == expected
    write(tmp_path / "data.yaml", "kpt_shape: [3, 3]")
    assert load_annotated(tmp_path)[0][1]["keypoints"][0].tolist() == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 .97 .5 .5 .2 .2", "confidence second"),
        ("0 .97 .5 .5 .2 .2\n0 .5 .5 .5 .2 .2\n0 .6 .9 .5 .4 .2\n0 .9 .3 .5 .2 .2", "second"),
        ("0 .5 .5 .2 .2 45", "a box has 5"),
        ("0 .5 .5 .2 .2 .9 17", "track id"),
    ],
)
def test_other_columns_are_not_taken_for_a_confidence(line, cause, tmp_path):
    write(tmp_path / "a.png", picture(8, 8))
    write(tmp_path / "a.txt", line)
    with pytest.raises(VistxError, match=cause):
        load_annotated(tmp_path)


def test_voc_objects_may_be_grouped(tmp_path):
    path = labelled.write_voc(tmp_path) / "Annotations/a.xml"
    text = path.read_text("utf-8").replace("</size>", "</size><objects>")
    write(path, text.replace("</annotation>", "</objects></annotation>"))
    assert len(load_annotated(tmp_path)[0][1]["boxes"]) == 2
