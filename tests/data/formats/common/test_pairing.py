"""Each label file finds its own image, in folders that repeat file names."""

import json

import pytest

from tests.data.formats.helpers import (
    assert_names,
)
from tests.helpers import picture
from tests.labelled import voc_text, write
from vistx import load_annotated
from vistx.data.folders import File
from vistx.data.formats.common.pairing import ImageIndex
from vistx.data.formats.common.references import ImageReference

CLIPS = (1, 2, 3)


def coco(clips, written):
    images = [{"id": clip, "file_name": written.format(clip)} for clip in clips]
    boxes = [{"image_id": clip, "category_id": 0, "bbox": [0, 0, clip, clip]} for clip in clips]
    return json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 0}]})


def write_labels(root, layout):
    """The box of a clip's frame is as wide as the clip's number."""
    name, _, written = layout.partition(" ")
    if "{}" not in name:
        write(root / name, coco(CLIPS, written))
        return
    for clip in CLIPS:
        texts = {
            ".json": coco([clip], written),
            ".txt": f"0 {clip / 16} .5 {clip / 8} .5",
            ".xml": voc_text("", (8, 8), [(0, (0, 0, clip, clip))]),
        }
        path = root / name.format(clip)
        write(path, texts[path.suffix])


LAYOUTS = [
    ("images/clip{}", "all.json clip{}/1.png"),
    ("images/clip{}", "all.json D:\\video\\clip{}\\1.png"),
    ("clip{}/img1", "annotations/all.json clip{}/img1/1.png"),
    ("images/clip{}", "labels/clip{}/1.txt"),
    ("clip{}/images/train", "clip{}/labels/train/1.txt"),
    ("rgb/clip{}", "yolo/clip{}/1.txt"),
    ("JPEGImages/clip{}", "Annotations/clip{}/1.xml"),
]


@pytest.mark.parametrize(("folder", "layout"), LAYOUTS)
@pytest.mark.parametrize("present", [CLIPS, (2,), (1, 3)])
def test_each_frame_gets_its_own_labels_whichever_are_missing(folder, layout, present, tmp_path):
    write_labels(tmp_path, layout)
    for clip in present:
        write(tmp_path / folder.format(clip) / "1.png", picture(8, 8))
    dataset = load_annotated(tmp_path)
    assert [target["boxes"][:, 2].tolist() for _, target in dataset] == [[x] for x in present]
    assert bool(dataset.skipped) == (present != CLIPS)


def test_a_coco_file_among_images_means_those(tmp_path):
    write_labels(tmp_path, "clip{}/coco.json 1.png")
    for name in ("clip1/2.png", "clip2/1.png", "clip3/1.png"):
        write(tmp_path / name, picture(8, 8))
    dataset = load_annotated(tmp_path)
    assert [target["boxes"][:, 2].tolist() for _, target in dataset] == [[2], [3]]


def test_each_of_several_sets_keeps_its_own_annotations(tmp_path):
    for clip, name in zip(CLIPS, ("coco_instances", "mmdet_coco", "other"), strict=True):
        write(tmp_path / name / "annotations/instances_train.json", coco([clip], "1.png"))
        write(tmp_path / name / "images/train/1.png", picture(8, 8))
    dataset = load_annotated(tmp_path)
    assert [target["boxes"][:, 2].tolist() for _, target in dataset] == [[1], [2], [3]]


def test_images_that_one_label_file_fits_are_no_background(tmp_path):
    for name in ("a.png", "a.jpg", "b.png"):
        write(tmp_path / "images" / name, picture(8, 8))
    for stem in "ab":
        write(tmp_path / f"labels/{stem}.txt", "0 .5 .5 .5 .5")
    dataset = load_annotated(tmp_path)
    assert dataset.names == ["images/b.png"]
    assert dataset.skipped[0].name == "labels/a.txt"
    assert_names(dataset.skipped[0].reason, "images/a.jpg", "images/a.png")


def test_a_copy_of_the_labels_folder_is_not_read(tmp_path):
    for stem in "ab":
        write(tmp_path / f"images/train/{stem}.png", picture(8, 8))
        write(tmp_path / f"labels_old/train/{stem}.txt", "1 .5 .5 .5 .5")
    write(tmp_path / "labels/train/a.txt", "0 .5 .5 .5 .5")
    dataset = load_annotated(tmp_path)
    assert [target["labels"].tolist() for _, target in dataset] == [[0], []]
    assert [name for name, _ in dataset.skipped] == [f"labels_old/train/{x}.txt" for x in "ab"]


@pytest.mark.parametrize(
    "refer",
    [
        lambda clip: ImageReference.from_path(f"/elsewhere/clip{clip}/1.png", "train.json"),
        lambda clip: ImageReference.from_path("1.png", f"annotations/clip{clip}.json"),
        lambda clip: ImageReference.from_label_file(File(f"labels/train/clip{clip}/1.txt", "")),
    ],
)
def test_the_work_for_an_image_does_not_grow_with_its_namesakes(refer):
    hashes = []

    class Counted(File):
        def __hash__(self):
            hashes.append(None)
            return hash(self.name)

    def work(count):
        hashes.clear()
        images = [Counted(f"images/train/clip{clip}/1.png", "") for clip in range(count)]
        assert ImageIndex(images).pair([refer(clip) for clip in range(count)]) == images
        return len(hashes) / count

    assert work(500) <= work(50)
