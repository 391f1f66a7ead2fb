"""What a data.yaml or a list says is the split."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import picture
from tests.labelled import voc_text, write, write_coco
from vistx import VistxError, load_annotated

FOLDERS = [
    "fold1/train/images",
    "fold1/val/images",
    "fold2/train/images",
    "fold2/val/images",
    "train/images",
    "images/train",
    "images/train/night",
    "images/train_old",
    "images/val",
]


def write_yolo(root, folders, stems=("1",)):
    """Each image's one box has the number of its folder as its class."""
    for number, folder in enumerate(folders):
        labels = "labels".join(folder.rsplit("images", 1))
        for stem in stems:
            write(root / folder / f"{stem}.png", picture(8, 8))
            write(root / labels / f"{stem}.txt", f"{number} .5 .5 .5 .5\n")
    return root


def as_ultralytics_lists(base, entries):
    """A folder is read with all below it, and a list's "./" is the list's own folder."""
    found = set()
    for entry in entries:
        path = Path(os.path.normpath(base / entry))
        if path.is_dir():
            found |= set(map(str, path.rglob("*.png")))
        else:
            found |= {os.path.normpath(path.parent / x) for x in path.read_text().split()}
    return found


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    root = write_yolo(tmp_path_factory.mktemp("folds"), FOLDERS, "12")
    write(root / "small.txt", "./images/train/1.png\n./images/val/2.png\n")
    write(root / "fold2/small.txt", "./train/images/2.png\n")
    return root


ENTRIES = st.lists(
    st.sampled_from([*FOLDERS, "fold1", "small.txt", "fold2/small.txt"]), min_size=1, max_size=3
)


@settings(max_examples=40)
@given(ENTRIES, ENTRIES, st.sampled_from(["", "./", "{root}/", "/content/set/"]), st.booleans())
def test_a_split_is_what_ultralytics_would_take(folds, train, val, start, is_named):
    start = start.format(root=folds)
    lines = [f"train: {[start + x for x in train]}", f"val: {[start + x for x in val]}", "nc: 9"]
    config = write(folds / "data.yaml", "\n".join(lines))
    for split, entries in (("train", train), ("val", val)):
        dataset = load_annotated(config if is_named else folds, split=split)
        assert set(dataset.paths) == as_ultralytics_lists(folds, entries)
        assert dataset.skipped == []
        for name, (_, target) in zip(dataset.names, dataset, strict=True):
            assert target["labels"].tolist() == [FOLDERS.index(name.rpartition("/")[0])]


@pytest.mark.parametrize(
    "text",
    [
        "path: fold1\ntrain: train/images\nval: val/images\nnames: [a, b, c, d]",
        "path: /content/fold1\ntrain: train/images\nvalidation: val/images\nnames: [a, b, c, d]",
        "train: C:\\sets\\fold1\\train\\images\\\nval: fold1/valid/images\nnames: [a, b, c, d]",
        "base: &base\n  names: [a, b, c, d]\n  train: fold2\n  val: fold1/val\n"
        "<<: *base\ntrain: fold1/train/images\ntest:",
        "x: &x {0: a, 1: b}\nnames: {<<: [*x, *x], 2: c, 3: d}\ntrain: fold1/train\nval: fold1/val",
    ],
)
def test_a_yaml_as_people_write_it(text, tmp_path):
    write(write_yolo(tmp_path, FOLDERS[:4]) / "fold1.yaml", text)
    train = load_annotated(tmp_path, split="train")
    assert (train.names, train.classes) == (["fold1/train/images/1.png"], [*"abcd"])
    assert load_annotated(tmp_path, split="val").names == ["fold1/val/images/1.png"]


def test_nc_alone_gives_the_classes(tmp_path):
    write(write_yolo(tmp_path, ["a/images", "b/images"]) / "x.yaml", "train: b\nval: a\nnc: 3")
    dataset = load_annotated(tmp_path, split="train")
    assert (dataset.names, dataset.classes) == (["b/images/1.png"], ["0", "1", "2"])


def test_folds_must_be_chosen_among(tmp_path):
    write_yolo(tmp_path, FOLDERS[:4])
    for fold in ("fold1", "fold2"):
        write(tmp_path / f"{fold}.yaml", f"train: {fold}/train\nval: {fold}/val\nnc: 4")
    with pytest.raises(VistxError, match=r"fold1\.yaml and fold2\.yaml"):
        load_annotated(tmp_path, split="train")
    assert len(load_annotated(tmp_path)) == 4
    second = load_annotated(tmp_path / "fold2.yaml")
    assert second.names == ["fold2/train/images/1.png", "fold2/val/images/1.png"]
    assert "leave out 2 images" in second.skipped[0].reason


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: fold3/train/images\nval: fold2/val\nnc: 4", "fold3/train/images"),
        ("train: gone.txt\nval: fold2/val\nnc: 4", "gone.txt"),
        ("", "empty"),
        ("train: [fold1/train\nnc: 4", "not valid YAML"),
        ("train: fold1/train\nnames: [K\xe4fer]".encode("cp1252"), "encoding"),
    ],
)
def test_a_split_that_cannot_be_found_is_not_guessed_from_the_folders(text, cause, tmp_path):
    write(write_yolo(tmp_path, FOLDERS[:4]) / "data.yaml", text)
    with pytest.raises(VistxError, match=cause):
        load_annotated(tmp_path, split="train")


def test_a_named_yaml_may_point_out_of_its_folder(tmp_path):
    write_yolo(tmp_path / "set", ["images/train", "images/val"])
    text = "train: ../set/images/train\nval: ../set/images/val\nnames: [a, b]"
    dataset = load_annotated(write(tmp_path / "configs/x.yaml", text), split="val")
    assert dataset.paths == [str(tmp_path / "set/images/val/1.png")]
    assert dataset[0][1]["labels"].tolist() == [1]


def test_lists_of_several_folds_are_not_united(tmp_path):
    write_yolo(tmp_path, ["images"], "12")
    for fold, (train, val) in {"a": "12", "b": "21"}.items():
        write(tmp_path / fold / "train.txt", f"images/{train}.png")
        write(tmp_path / fold / "val.txt", f"images/{val}.png")
    with pytest.raises(VistxError, match=r"is in both .*train\.txt and .*val\.txt"):
        load_annotated(tmp_path, split="train")


def test_folders_of_several_folds_are_not_united(tmp_path):
    write_yolo(tmp_path, FOLDERS[:4])
    with pytest.raises(VistxError, match="different folds"):
        load_annotated(tmp_path, split="train")
    assert load_annotated(tmp_path / "fold2", split="train").names == ["train/images/1.png"]


def test_a_list_may_take_an_image_from_another_splits_folder(tmp_path):
    write_yolo(write_yolo(tmp_path, ["images/train"], "12"), ["images/val"], "23")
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
    assert train.skipped == [
        (
            "VOC2012/ImageSets/Main/val.txt",
            "1 of its 2 images are not found: there is no image '009'",
        )
    ]


@pytest.mark.parametrize("line", ["1", "1.png", "train/images/1.png train/masks/1.png"])
def test_a_list_goes_before_the_folders_of_label_masks(line, tmp_path):
    for stem in "12":
        write(tmp_path / f"train/images/{stem}.png", picture(8, 8))
        write(tmp_path / f"train/masks/{stem}.png", picture(8, 8).convert("L").point(lambda _: 1))
    write(tmp_path / "train.txt", line)
    assert load_annotated(tmp_path, split="train").names == ["train/images/1.png"]


def test_a_class_folder_does_not_name_a_split(tmp_path):
    write_yolo(tmp_path, ["images/val/train_station", "images/train/test_tube"])
    assert load_annotated(tmp_path, split="train").names == ["images/train/test_tube/1.png"]


def test_a_test_split_without_label_files_is_no_background(tmp_path):
    write_yolo(tmp_path, ["images/train"])
    write(tmp_path / "images/train/empty.png", picture(8, 8))
    write(tmp_path / "images/test/2.png", picture(8, 8))
    dataset = load_annotated(tmp_path)
    assert dataset.names == ["images/train/1.png", "images/train/empty.png"]
    assert [name for name, _ in dataset.skipped] == ["images/test/2.png"]
