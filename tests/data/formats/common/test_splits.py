"""Lists and the names of folders decide the splits."""

import pytest

from tests.data.formats.helpers import (
    FOLDERS,
    assert_names,
    write_yolo_folders,
)
from tests.helpers import picture
from tests.labelled import voc_text, write, write_coco
from vistx import VistxError, load_annotated


def test_lists_of_several_folds_are_not_united(tmp_path):
    write_yolo_folders(tmp_path, ["images"], "12")
    for fold, (train, val) in {"a": "12", "b": "21"}.items():
        write(tmp_path / fold / "train.txt", f"images/{train}.png")
        write(tmp_path / fold / "val.txt", f"images/{val}.png")
    with pytest.raises(VistxError, match=r"images/2\.png.*b/train\.txt.*a/val\.txt"):
        load_annotated(tmp_path, split="train")


def test_folders_of_several_folds_are_not_united(tmp_path):
    write_yolo_folders(tmp_path, FOLDERS[:4])
    with pytest.raises(VistxError, match=r"fold1/train/labels/1\.txt.*fold2/train/labels/1\.txt"):
        load_annotated(tmp_path, split="train")
    assert load_annotated(tmp_path / "fold2", split="train").names == ["train/images/1.png"]


def test_a_list_may_take_an_image_from_another_splits_folder(tmp_path):
    write_yolo_folders(write_yolo_folders(tmp_path, ["images/train"], "12"), ["images/val"], "23")
    write(tmp_path / "train.txt", "2.png\n3.png")
    assert load_annotated(tmp_path, split="train").names == [
        "images/train/2.png",
        "images/val/3.png",
    ]


@pytest.mark.parametrize("name", ["val.txt", "autosplit_val.txt", "val_list.txt"])
def test_lists_split_one_coco_file(name, tmp_path):
    write(write_coco(tmp_path) / name, "images/c.png")
    assert load_annotated(tmp_path, split="val").names == ["images/c.png"]


def test_each_voc_set_has_its_own_lists(tmp_path):
    for year, lists in {"VOC2007": ("001", "002"), "VOC2012": ("002", "001\n009")}.items():
        for stem in ("001", "002"):
            write(tmp_path / year / f"JPEGImages/{stem}.jpg", picture(8, 8))
            text = voc_text("", (8, 8), [(0, (1, 1, 4, 4))])
            write(tmp_path / year / f"Annotations/{stem}.xml", text)
        write(tmp_path / year / "ImageSets/Main/train.txt", lists[0])
        write(tmp_path / year / "ImageSets/Main/val.txt", lists[1])
    train = load_annotated(tmp_path, split="train")
    assert train.names == ["VOC2007/JPEGImages/001.jpg", "VOC2012/JPEGImages/002.jpg"]
    ((name, reason),) = train.skipped
    assert name == "VOC2012/ImageSets/Main/val.txt"
    assert_names(reason, "1 of", "2 images", "'009'")


@pytest.mark.parametrize("line", ["1", "1.png", "train/images/1.png train/masks/1.png"])
def test_a_list_goes_before_the_folders_of_label_masks(line, tmp_path):
    for stem in "12":
        write(tmp_path / f"train/images/{stem}.png", picture(8, 8))
        write(tmp_path / f"train/masks/{stem}.png", picture(8, 8).convert("L").point(lambda _: 1))
    write(tmp_path / "train.txt", line)
    assert load_annotated(tmp_path, split="train").names == ["train/images/1.png"]


def test_a_class_folder_does_not_name_a_split(tmp_path):
    write_yolo_folders(tmp_path, ["images/val/train_station", "images/train/test_tube"])
    assert load_annotated(tmp_path, split="train").names == ["images/train/test_tube/1.png"]


def test_a_test_split_without_label_files_is_no_background(tmp_path):
    write_yolo_folders(tmp_path, ["images/train"])
    write(tmp_path / "images/train/empty.png", picture(8, 8))
    write(tmp_path / "images/test/2.png", picture(8, 8))
    dataset = load_annotated(tmp_path)
    assert dataset.names == ["images/train/1.png", "images/train/empty.png"]
    assert [name for name, _ in dataset.skipped] == ["images/test/2.png"]


def test_a_line_of_only_a_quoted_space_is_blank(tmp_path):
    write(write_coco(tmp_path) / "val.txt", '" "\n"images/c.png"')
    dataset = load_annotated(tmp_path, split="val")
    assert (dataset.names, dataset.skipped) == (["images/c.png"], [])
