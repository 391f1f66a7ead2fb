"""A data.yaml decides the splits and the classes, as it does for Ultralytics."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.formats.helpers import FOLDERS, assert_names, write_yolo_folders
from tests.labelled import write
from vistx import VistxError, load_annotated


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
    root = write_yolo_folders(tmp_path_factory.mktemp("folds"), FOLDERS, "12")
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
    write(write_yolo_folders(tmp_path, FOLDERS[:4]) / "fold1.yaml", text)
    train = load_annotated(tmp_path, split="train")
    assert (train.names, train.classes) == (["fold1/train/images/1.png"], [*"abcd"])
    assert load_annotated(tmp_path, split="val").names == ["fold1/val/images/1.png"]


def test_nc_alone_gives_the_classes(tmp_path):
    write(
        write_yolo_folders(tmp_path, ["a/images", "b/images"]) / "x.yaml", "train: b\nval: a\nnc: 3"
    )
    dataset = load_annotated(tmp_path, split="train")
    assert (dataset.names, dataset.classes) == (["b/images/1.png"], ["0", "1", "2"])


def test_folds_must_be_chosen_among(tmp_path):
    write_yolo_folders(tmp_path, FOLDERS[:4])
    for fold in ("fold1", "fold2"):
        write(tmp_path / f"{fold}.yaml", f"train: {fold}/train\nval: {fold}/val\nnc: 4")
    with pytest.raises(VistxError, match=r"fold1\.yaml and fold2\.yaml"):
        load_annotated(tmp_path, split="train")
    assert len(load_annotated(tmp_path)) == 4
    second = load_annotated(tmp_path / "fold2.yaml")
    assert second.names == ["fold2/train/images/1.png", "fold2/val/images/1.png"]
    assert second.skipped[0].name == "fold2.yaml"
    assert_names(second.skipped[0].reason, "2 images", "fold1/train/images/1.png")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: fold3/train/images\nval: fold2/val\nnc: 4", "fold3/train/images"),
        ("train: gone.txt\nval: fold2/val\nnc: 4", "gone.txt"),
        ("", "empty"),
        ("train: [fold1/train\nnc: 4", r"data\.yaml: line 2: .*YAML"),
        ("train: fold1/train\nnames: [K\xe4fer]".encode("cp1252"), "encoding"),
    ],
)
def test_a_split_that_cannot_be_found_is_not_guessed_from_the_folders(text, cause, tmp_path):
    write(write_yolo_folders(tmp_path, FOLDERS[:4]) / "data.yaml", text)
    with pytest.raises(VistxError, match=cause):
        load_annotated(tmp_path, split="train")


def test_a_named_yaml_may_point_out_of_its_folder(tmp_path):
    write_yolo_folders(tmp_path / "set", ["images/train", "images/val"])
    text = "train: ../set/images/train\nval: ../set/images/val\nnames: [a, b]"
    dataset = load_annotated(write(tmp_path / "configs/x.yaml", text), split="val")
    assert dataset.paths == [str(tmp_path / "set/images/val/1.png")]
    assert dataset[0][1]["labels"].tolist() == [1]
