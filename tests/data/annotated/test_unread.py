"""Labels that are not read are reported."""

import numpy as np
import PIL.Image
import pytest

import vistx
from tests import labelled
from tests.helpers import picture, write_images
from tests.labelled import write
from vistx import VistxError, load_annotated
from vistx.cli import main
from vistx.data.annotated.load import load_folder

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"

FLAT = PIL.Image.fromarray(np.zeros((30, 30), np.uint8))


@pytest.mark.parametrize("opened", ["", "images/train"])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ann.json", "", "empty"),
        ("ann.json", "{}", "empty"),
        ("ann.json", '{"images": [], "annotations": []}', "not COCO JSON"),
        ("ann.json", POINTER, "Git LFS"),
        ("annotations/x.json", '{"info": {"year', "valid JSON"),
        ("instances_train.json", "<html>Not found</html>", "valid JSON"),
        ("labels/train/a.txt", "0 0,5 0,5 0,25 0,3", "decimal point"),
        ("labels/train/a.txt", "0,0.5,0.5,0.2,0.2", "only spaces"),
        ("labels/train/a.txt", "car 0.5 0.5 0.2 0.2", "class's number"),
        ("labels/train/a.txt", "0.5 0.5 0.2 0.2", "four numbers"),
        ("labels/train/a.txt", POINTER, "Git LFS"),
        ("labels/train/a.png.txt", "0 0.5 0.5 0.2 0.2", "no image"),
        ("Annotations/a.xml", POINTER, "Git LFS"),
        ("Annotations/a.xml", "", "empty"),
        ("annotations.xml", '<annotations><box xtl="1"/></annotations>', "not COCO JSON"),
        ("images/train/a.json", '{"shapes": [{"points": [[1, 2]]}]}', "not COCO JSON"),
        ("labels.csv", "file,xmin,ymin,xmax,ymax\na.png,1,2,3,4", "not COCO JSON"),
        ("_annotations.csv", "a.png,1,1,20,20,cat", "not COCO JSON"),
        ("bbx_gt.txt", "a.png\n1\n449 330 122 149 0 0", "no image"),
        ("annotations/a.mat", "MATLAB", "not COCO JSON"),
        ("masks/other.png", FLAT, "its shape"),
    ],
)
def test_a_set_whose_labels_are_not_read_fails_its_check(opened, name, content, cause, tmp_path):
    write_images(tmp_path, {"images/train/a.png": (30, 30)})
    write(tmp_path / name, content)
    first = vistx.diagnose(None, tmp_path / opened)[0]
    assert (first.code, first.severity) == ("annotation-file", "error")
    assert name.rpartition("/")[2] in first.message
    assert cause in first.message
    with pytest.raises(VistxError, match=cause):
        load_annotated(tmp_path / opened)


def test_the_command_exits_with_1_unless_it_is_told_to_take_the_images_alone(tmp_path):
    write_images(tmp_path, {"a.png": (30, 30)})
    write(tmp_path / "ann.json", POINTER)
    assert main(["check", str(tmp_path), "--workers", "0"]) == 1
    assert main(["check", str(tmp_path), "--workers", "0", "--format", "none"]) == 0


def test_two_readings_fail_the_check(tmp_path):
    first = vistx.diagnose(None, labelled.write_coco(labelled.write_yolo(tmp_path)))[0]
    assert (first.code, first.severity) == ("annotation-file", "error")


def test_a_yaml_does_not_make_background_of_images_whose_labels_are_all_bad(tmp_path):
    for path in labelled.write_yolo(tmp_path).glob("labels/*"):
        path.write_text(path.read_text().replace(".", ","))
    with pytest.raises(VistxError, match="decimal point"):
        load_annotated(tmp_path)


def test_beside_labels_that_are_read_a_damaged_file_is_an_error_and_a_source_a_note(tmp_path):
    labelled.write_coco(tmp_path)
    write(tmp_path / "annotations/instances_val.json", POINTER)
    write(tmp_path / "images/a.json", '{"shapes": [{"points": [[1, 2]]}]}')
    found = [x for x in vistx.diagnose(None, tmp_path) if x.code == "annotation-file"]
    assert [(x.severity, x.images) for x in found] == [
        ("error", ["annotations/instances_val.json"]),
        ("note", ["images/a.json"]),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gt/a.txt", "Invoice 12 of 3 May"),
        ("a.txt", ""),
        ("a.json", '{"shapes": [], "flags": {"cat": true}}'),
        ("labels.csv", "file,class\na.png,3"),
        ("train.txt", "a.png 3"),
        ("train_list.txt", "a.png 0 1 0 0 0 0"),
        ("train.csv", "file,age,height,weight,pulse\na.png,34,170,66,72"),
        ("log.txt", "1 0.5 0.4 0.3 0.2"),
        ("pose/a.txt", "0.9 0.1 0.2 3.5\n" * 4),
        ("data.yaml", "train: .\nnames: [cat]"),
        ("notes.json", '{"categories": [{"id": 0, "name": "cat"}], "info": {}}'),
        ("train.json", '{"images": [], "annotations": [{"image_id": 1, "category_id": 2}]}'),
        ("train.json", '{"a.png": 3}'),
        ("metadata.jsonl", '{"file_name": "a.png", "text": "a cat"}'),
        ("annotations/captions.json", '{"images": [], "annotations": [{"caption": "a cat"}]}'),
        ("results.txt", "1 0.52 3.1 0.2 0.9\n2 0.41 2.7 0.3 0.9"),
        ("config.json", '{"task": "segmentation", "points": 4}'),
        ("scores.json", '{"bbox": {"AP": 41.2}}'),
        ("ratings.csv", "file,points\na.png,3"),
        ("settings.json", "// not for vistx"),
        ("embeddings.npy", "x"),
    ],
)
def test_files_that_hold_no_places_are_passed_over(name, content, tmp_path):
    write_images(tmp_path, {"a.png": (30, 30)})
    write(tmp_path / name, content)
    images = load_folder(tmp_path)
    assert (type(images), images.skipped) == (vistx.ImageSet, [])


def test_label_studios_notes_are_no_second_format(tmp_path):
    write(labelled.write_yolo(tmp_path) / "notes.json", '{"categories": [{"id": 0}], "info": {}}')
    dataset = load_annotated(tmp_path)
    assert (len(dataset), dataset.skipped) == (3, [])


def test_an_image_that_is_labelled_in_another_format_only_is_no_background(tmp_path):
    write(labelled.write_yolo(tmp_path) / "labels/c.json", '{"shapes": [{"points": [[1, 2]]}]}')
    dataset = load_annotated(tmp_path)
    assert dataset.names == ["images/a.png", "images/b é.png"]
    assert [each.name for each in dataset.skipped] == ["labels/c.json"]


def test_a_transcript_of_numbers_among_others_is_no_label_file(tmp_path):
    for number, text in enumerate(
        ["Dear Sir", "12, 03, 2020, 14", "01 23 45 67 89", "yours", "truly"]
    ):
        write(tmp_path / f"lines/{number}.png", picture(8, 30))
        write(tmp_path / f"gt/{number}.txt", text)
    assert load_folder(tmp_path).skipped == []


@pytest.mark.parametrize("name", labelled.WRITERS)
def test_an_encoding_that_cannot_be_read_is_named_as_the_cause(name, tmp_path):
    labelled.WRITERS[name](tmp_path)
    for path in tmp_path.rglob("*.*"):
        if path.suffix != ".png":
            text = path.read_text("utf-8").replace("\\u00f6", "ö")
            path.write_bytes(text.encode("cp1252"))
    first = vistx.diagnose(None, tmp_path)[0]
    assert (first.code, first.severity) == ("annotation-file", "error")
    assert "encoding" in first.message
    assert "UTF-8" in first.message
