"""What `load_annotated` does holds for every format."""

import json
import pickle
import shutil
from dataclasses import replace

import PIL.Image
import pytest
from torchvision import tv_tensors

import vistx
from tests import labelled
from tests.data.formats.helpers import (
    EXPECTED,
    objects_of,
)
from tests.helpers import picture, write_images
from tests.labelled import SCENES, WRITERS, voc_text, write
from vistx import VistxError, load_annotated
from vistx.data.annotated.load import load_folder
from vistx.data.formats.common.tree import OverLimit
from vistx.images.files import use_limits
from vistx.limits import PUBLIC


def label_files(root):
    return [x for x in root.rglob("*.*") if x.suffix != ".png"]


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_objects_that_were_painted(name, tmp_path):
    dataset = pickle.loads(pickle.dumps(load_annotated(WRITERS[name](tmp_path))))
    assert (objects_of(dataset), dataset.skipped) == (EXPECTED, [])
    assert dataset.sizes == [size for size, _ in SCENES.values()]
    for image, target in dataset:
        assert type(target["boxes"]) is tv_tensors.BoundingBoxes
        assert target["boxes"].canvas_size == image.size[::-1]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n\r\n").encode(),
        lambda text: text.replace(" 0.", "\t0.").rstrip().encode(),
    ],
)
def test_files_as_people_save_them_give_the_same(name, saved, tmp_path):
    for path in label_files(WRITERS[name](tmp_path)):
        path.write_bytes(saved(path.read_text("utf-8")))
        path.rename(path.with_name(path.name.upper()))
    dataset = load_annotated(tmp_path)
    assert (objects_of(dataset), dataset.skipped) == (EXPECTED, [])


@pytest.mark.parametrize("name", [*WRITERS, "masks"])
def test_splits_with_the_same_file_names_stay_apart(name, tmp_path):
    for split in ("train", "valid"):
        (WRITERS | {"masks": labelled.write_masks})[name](tmp_path / split)
        (tmp_path / split / "data.yaml").unlink(missing_ok=True)
    whole, val = load_annotated(tmp_path), load_annotated(tmp_path, split="val")
    assert (len(whole), whole.skipped, whole.classes) == (6, [], val.classes)
    assert val.names == whole.names[3:]
    with pytest.raises(VistxError, match=r"split.*\(train, val\).*'test'"):
        load_annotated(tmp_path, split="test")


def test_labels_are_found_from_the_folder_of_images_or_where_they_are_said_to_be(tmp_path):
    root = labelled.write_yolo(tmp_path / "set")
    assert objects_of(load_annotated(root / "images")) == EXPECTED
    write(tmp_path / "configs/x.yaml", (root / "data.yaml").read_text("utf-8") + "path: ../set")
    assert objects_of(load_annotated(tmp_path / "configs/x.yaml")) == EXPECTED
    assert objects_of(load_annotated(root, shutil.move(root / "labels", tmp_path))) == EXPECTED


def test_two_readings_are_both_named_with_the_argument_that_decides(tmp_path):
    labelled.write_coco(labelled.write_yolo(tmp_path))
    with pytest.raises(VistxError, match=r'COCO \(annot.*YOLO \(labels.*format="coco"'):
        load_annotated(tmp_path)
    assert "format=" in load_folder(tmp_path).skipped[0].reason
    other = write(tmp_path / "annotations/other.json", json.dumps(labelled.coco_document()))
    with pytest.raises(VistxError, match=r"instances\.json and .*other\.json.*annotations="):
        load_annotated(tmp_path, format="coco")
    assert objects_of(load_annotated(tmp_path, other)) == EXPECTED


def test_what_only_looks_annotated_opens_as_bare_images(tmp_path):
    write_images(tmp_path, dict.fromkeys(["mask/1.png", "no_mask/1.png", "2.png"], (30, 30)))
    write(tmp_path / "2.txt", "1 cat on 2 mats")
    write(tmp_path / "2.xml", "<alto/>")
    write(tmp_path / "2.json", '{"images": [1]}')
    images = load_folder(tmp_path)
    assert (type(images), len(images), images.skipped) == (vistx.ImageSet, 3, [])


def test_a_path_in_a_file_does_not_lead_out_of_the_folder(tmp_path):
    outside, document = write(tmp_path / "x.png", picture(9, 9)), labelled.coco_document()
    document["images"] += [
        {"id": n, "file_name": x} for n, x in enumerate([str(outside), "../x.png"])
    ]
    dataset = load_folder(labelled.write_coco(tmp_path / "set", document))
    assert (len(dataset), len(dataset.skipped)) == (3, 2)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("limit", "named"), [({"annotation_bytes": 40}, " 40 bytes"), ({"objects": 2}, " 2 objects")]
)
def test_past_a_limit_the_set_is_refused(name, limit, named, tmp_path):
    with use_limits(replace(PUBLIC, **limit)), pytest.raises(OverLimit, match=named):
        load_annotated(WRITERS[name](tmp_path))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("labels/a.txt", "0 " + "1" * 500_000 + "x", "got '0 111"),
        ("train.txt", "q/" * 200_000 + "gone.png", "image 'q/q/"),
        ("data.yaml", f"x: &x {'n' * 9999}\nnames: [{'*x, ' * 9999}]", "1,000 letters"),
    ],
    ids=["digits", "folders", "aliases"],
)
def test_a_text_that_would_take_hours_or_gigabytes_is_only_reported(name, text, cause, tmp_path):
    write(labelled.write_yolo(tmp_path) / "data.yaml", "nc: 3\nnames: [a, b, c]")
    write(tmp_path / name, text)
    assert cause in load_annotated(tmp_path).skipped[0].reason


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


@pytest.mark.parametrize("folder", ["animals", "sim01", "timelapse"])
def test_a_folder_of_label_masks_may_have_im_in_its_name(folder, tmp_path):
    for kind, mode in (("images", "RGB"), ("masks", "L")):
        (tmp_path / kind / folder).mkdir(parents=True)
        PIL.Image.new(mode, (12, 8), 1).save(tmp_path / kind / folder / "a.png")
    assert load_annotated(tmp_path).names == [f"images/{folder}/a.png"]


@pytest.mark.parametrize("folder", ["imdata", "rawIms", "rgb_im", "IMS"])
def test_images_may_be_inside_a_folder_that_is_named_for_labels(folder, tmp_path):
    for kind, mode in ((folder, "RGB"), ("masks", "L")):
        (tmp_path / "segmentation" / kind).mkdir(parents=True)
        PIL.Image.new(mode, (12, 8), 1).save(tmp_path / "segmentation" / kind / "a.png")
    assert load_annotated(tmp_path).names == [f"segmentation/{folder}/a.png"]
