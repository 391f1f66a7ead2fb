"""A folder of a set's images finds the labels of that set."""

import json

import pytest

import vistx
from tests import labelled
from tests.data.formats.helpers import (
    EXPECTED,
    objects_of,
)
from tests.helpers import picture, write_images
from tests.labelled import SCENES, painted, voc_text, write
from vistx import load_annotated
from vistx.data.annotated.load import load_folder


def test_a_split_opened_by_its_folder_numbers_its_classes_as_the_others(tmp_path):
    labelled.write_voc(tmp_path / "train")
    write(tmp_path / "val/b.png", painted(*SCENES["b é"])[0])
    write(tmp_path / "val/b.xml", voc_text("b.png", *SCENES["b é"]))
    train, val = (load_annotated(tmp_path / split) for split in ("train", "val"))
    assert (val.names, val.classes, objects_of(val)) == (["b.png"], train.classes, EXPECTED[1:2])


@pytest.mark.parametrize(
    ("writer", "folder"),
    [
        (labelled.write_coco, "images"),
        (labelled.write_yolo, "images"),
        (labelled.write_voc, "JPEGImages"),
        (labelled.write_masks, "images"),
    ],
)
def test_a_folder_of_a_sets_images_opens_with_their_labels(writer, folder, tmp_path):
    whole = load_annotated(writer(tmp_path))
    part = load_folder(tmp_path / folder)
    assert (part.paths, part.classes, part.skipped) == (whole.paths, whole.classes, [])


@pytest.mark.parametrize("folder", ["images/val", "images/val/clip"])
def test_so_does_one_further_down(folder, tmp_path):
    for split in ("train", "val"):
        write(tmp_path / f"images/{split}/clip/a.png", picture(8, 8))
        write(tmp_path / f"labels/{split}/clip/a.txt", f"{len(split)} .5 .5 .5 .5")
    ((_, target),) = load_folder(tmp_path / folder)
    assert target["labels"].tolist() == [3]


def test_labels_of_other_images_leave_a_folder_bare(tmp_path):
    write_images(tmp_path, {"test/x.png": (8, 8)})
    labelled.write_coco(tmp_path)
    write(tmp_path / "predictions.json", json.dumps([{"bbox": [1, 2, 3, 4]}]))
    images = load_folder(tmp_path / "test")
    assert (type(images), images.skipped) == (vistx.ImageSet, [])
