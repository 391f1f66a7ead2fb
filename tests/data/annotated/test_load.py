import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import vistx
from tests import labelled
from tests.helpers import picture, write_images
from tests.labelled import CLASSES, SCENES, WRITERS, painted, voc_text, write
from vistx import VistxError, load_annotated
from vistx.data.annotated.load import load_folder
from vistx.images.files import reading_under
from vistx.limits import PUBLIC

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")
EXPECTED = [[(CLASSES[x], [*box]) for x, box in objects] for _, objects in SCENES.values()]


def objects_of(dataset):
    return [
        [
            (dataset.classes[label], box)
            for label, box in zip(x["labels"], x["boxes"].round().tolist(), strict=True)
        ]
        for _, x in dataset
    ]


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


@pytest.mark.parametrize("polygons", [False, True])
def test_it_trains_as_it_is(polygons, tmp_path):
    steps = [v2.RandomAffine(10), vistx.transforms.PadToMultiple(8), v2.SanitizeBoundingBoxes()]
    transforms = v2.Compose([*steps, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    dataset = load_annotated(
        labelled.write_yolo(tmp_path, polygons=polygons), transforms=transforms
    )
    ((batch, targets),) = DataLoader(dataset, 3, collate_fn=vistx.pad_collate)
    assert batch.sizes == vistx.image_sizes(dataset) == [(40, 80), (64, 32), (24, 24)]
    for image, target in zip(batch.unpad(), targets, strict=True):
        assert ("masks" in target) == polygons
        labelled.assert_on_their_objects(image, target, is_tight=False)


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
    ("change", "reason"),
    [
        ({"category_id": 99}, "annotations[3]: there is no category 99"),
        ({"image_id": 99}, "no image with the id 99"),
        ({"bbox": [1, 2, 3]}, "annotations[3]: bbox must be four numbers"),
        ({"bbox": [1, 2, 3, None]}, "bbox must be four numbers"),
        ({"segmentation": [[1, 2, 3]]}, "a polygon must be"),
        ({"segmentation": {"size": [40, 80], "counts": [5]}}, "do not add up"),
        ({"segmentation": {"size": [9, 9], "counts": [81]}}, "not the image's size"),
        ({"keypoints": [1, 2]}, "keypoints must be"),
        ({"image_id": []}, "annotations[3]"),
    ],
)
def test_a_bad_coco_record_is_skipped_and_the_rest_opens(change, reason, tmp_path):
    document = labelled.coco_document()
    document["annotations"].append(document["annotations"][0] | {"id": 50} | change)
    dataset = load_annotated(labelled.write_coco(tmp_path, document))
    ((name, said),) = dataset.skipped
    assert (name, objects_of(dataset)) == ("annotations/instances.json", EXPECTED)
    assert reason in said


@pytest.mark.parametrize("line", ["1 .5 .5 .1", "cat .5 .5 .1 .1", "3 .5 .5 .1 .1", "1 .5 nan 1 1"])
def test_a_bad_yolo_line_is_a_finding_with_its_file_and_line(line, tmp_path):
    path = labelled.write_yolo(tmp_path) / "labels/a.txt"
    path.write_text(path.read_text().replace("0 ", "0.0 ", 1) + f"\n{line}\n")
    assert objects_of(load_annotated(tmp_path)) == EXPECTED
    (finding,) = (x for x in vistx.diagnose(None, tmp_path) if x.severity != "note")
    assert (finding.code, finding.severity) == ("annotation-file", "warning")
    assert finding.message.startswith("labels/a.txt: line 4: ")


def test_yolo_poses_and_what_decides_between_them_and_polygons(tmp_path):
    write_images(tmp_path, {"a.png": (100, 200), "b.png": (100, 200)})
    for name in "ab":
        write(tmp_path / f"{name}.txt", "1 .5 .5 .4 .4 .4 .4 .6 .5")
    with pytest.raises(VistxError, match=r"polygons and boxes with keypoints.*format="):
        load_annotated(tmp_path)
    assert load_annotated(tmp_path, format="yolo-polygons")[0][1]["masks"].any()
    by_format = load_annotated(tmp_path, format="yolo-poses")
    write(tmp_path / "data.yaml", "kpt_shape: [2, 2]\nnames: {1: no}\ndownload: exit 1")
    for dataset in (by_format, load_annotated(tmp_path)):
        assert dataset[0][1]["keypoints"].tolist() == [[[80, 40], [120, 50]]]
    assert (by_format.classes, dataset.classes) == (["0", "1"], ["0", "no"])


def test_voc_goes_by_the_files_own_name_and_repairs_nothing(tmp_path):
    text = voc_text("b é.png", (0, 0), [(0, (8.5, 4, 8.5, 90)), (1, ("x", 1, 2, 3))])
    write(labelled.write_voc(tmp_path) / "Annotations/a.xml", text)
    dataset = load_annotated(tmp_path)
    assert dataset[0][1]["boxes"].tolist() == [[8.5, 4, 8.5, 90]]
    assert dataset.skipped == [("Annotations/a.xml", "line 5: <xmin> must be a number, got 'x'")]
    assert any("size 0×0 for an image of 40×80" in x.message for x in vistx.diagnose(None, dataset))


@pytest.mark.parametrize(
    "text", ["<annotation><object>", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>']
)
def test_an_image_whose_file_cannot_be_read_is_no_background_image(text, tmp_path):
    write(labelled.write_voc(tmp_path) / "Annotations/a.xml", text)
    assert load_annotated(tmp_path).names == ["JPEGImages/b é.png", "JPEGImages/c.png"]
    first = vistx.diagnose(None, tmp_path)[0]
    assert (first.code, first.severity) == ("annotation-file", "error")


def with_palette(ids):
    (image := PIL.Image.fromarray(ids)).putpalette(bytes(range(255, 0, -1)))
    return image


@pytest.mark.parametrize(
    ("pattern", "form", "factor"),
    [
        ("masks/{}.png", PIL.Image.fromarray, 1),
        ("images/{}_mask.png", with_palette, 1),
        ("gt/{}_GT.tif", lambda ids: PIL.Image.fromarray(ids.astype(np.uint16) * 1000), 1000),
        ("labels/{}.png", lambda ids: PIL.Image.fromarray(ids).convert("RGB"), 1),
        ("masks/{}.png", lambda ids: PIL.Image.fromarray(np.dstack([ids, ids * 9, ids * 0])), 1),
    ],
)
def test_label_masks_give_their_classes(pattern, form, factor, tmp_path):
    dataset = load_annotated(labelled.write_masks(tmp_path, pattern, form))
    assert (len(dataset), len(dataset.classes), dataset.skipped) == (3, 3 * factor + 1, [])
    for (_, target), each in zip(dataset, SCENES.values(), strict=True):
        np.testing.assert_array_equal(
            target["segmentation"], painted(*each)[1].astype(int) * factor
        )


def test_a_table_names_the_colours_and_a_stray_one_is_ignored_and_reported(tmp_path):
    colors = np.array([(9, 9, 9), (0, 0, 7), (0, 7, 0), (7, 0, 0)], np.uint8)
    labelled.write_masks(tmp_path, form=lambda ids: PIL.Image.fromarray(colors[ids]))
    write(tmp_path / "class_dict.csv", "name,r,g,b\nroad,9,9,9\ndog,0,7,0\ncat,0,0,7\n")
    dataset = load_annotated(tmp_path)
    assert dataset.classes == ["road", "dog", "cat"]
    expected = np.array([0, 2, 1, 255])[painted(*SCENES["a"])[1]]
    np.testing.assert_array_equal(dataset[0][1]["segmentation"], expected)
    assert "832 pixels have a colour of no class" in vistx.diagnose(None, dataset)[0].message


@pytest.mark.parametrize("name", [*WRITERS, "masks"])
def test_splits_with_the_same_file_names_stay_apart(name, tmp_path):
    for split in ("train", "valid"):
        (WRITERS | {"masks": labelled.write_masks})[name](tmp_path / split)
        (tmp_path / split / "data.yaml").unlink(missing_ok=True)
    whole, val = load_annotated(tmp_path), load_annotated(tmp_path, split="val")
    assert (len(whole), whole.skipped, whole.classes) == (6, [], val.classes)
    assert val.names == whole.names[3:]
    with pytest.raises(VistxError, match="split must be one that has images"):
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


@pytest.mark.parametrize("is_drawn_upright", [True, False])
def test_a_turned_photo_is_given_the_way_up_that_it_was_labelled(is_drawn_upright, tmp_path):
    size, objects = SCENES["a"]
    image, exif = painted(size, objects)[0], PIL.Image.Exif()
    exif[0x0112] = 6
    (image.rotate(90, expand=True) if is_drawn_upright else image).save(
        tmp_path / "a.png", exif=exif
    )
    write(tmp_path / "a.xml", voc_text("a.png", size, objects))
    dataset = load_annotated(tmp_path)
    assert (dataset[0][0].tobytes(), dataset.sizes) == (image.tobytes(), [size])


def test_a_path_in_a_file_does_not_lead_out_of_the_folder(tmp_path):
    outside, document = write(tmp_path / "x.png", picture(9, 9)), labelled.coco_document()
    document["images"] += [
        {"id": n, "file_name": x} for n, x in enumerate([str(outside), "../x.png"])
    ]
    dataset = load_folder(labelled.write_coco(tmp_path / "set", document))
    assert (len(dataset), len(dataset.skipped)) == (3, 2)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("limit", [{"annotation_bytes": 40}, {"objects": 2}])
def test_past_a_limit_the_set_is_refused(name, limit, tmp_path):
    with reading_under(replace(PUBLIC, **limit)), pytest.raises(VistxError, match="at most"):
        load_annotated(WRITERS[name](tmp_path))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("labels/a.txt", "0 " + "1" * 500_000 + "x", "a line must be numbers"),
        ("train.txt", "q/" * 200_000 + "gone.png", "there is no image"),
        ("data.yaml", f"x: &x {'n' * 9999}\nnames: [{'*x, ' * 9999}]", "at most 1,000 letters"),
    ],
    ids=["digits", "folders", "aliases"],
)
def test_a_text_that_would_take_hours_or_gigabytes_is_only_reported(name, text, cause, tmp_path):
    write(labelled.write_yolo(tmp_path) / "data.yaml", "nc: 3\nnames: [a, b, c]")
    write(tmp_path / name, text)
    assert cause in load_annotated(tmp_path).skipped[0].reason


def test_an_endless_outline_is_refused_before_it_is_painted(tmp_path):
    write(labelled.write_yolo(tmp_path) / "labels/a.txt", "0 0 0 1e9 0 1e9 1e9")
    with pytest.raises(VistxError, match=r"labels/a\.txt: an outline is at most"):
        load_annotated(tmp_path)[0]


def test_a_split_opened_by_its_folder_numbers_its_classes_as_the_others(tmp_path):
    labelled.write_voc(tmp_path / "train")
    write(tmp_path / "val/b.png", painted(*SCENES["b é"])[0])
    write(tmp_path / "val/b.xml", voc_text("b.png", *SCENES["b é"]))
    train, val = (load_annotated(tmp_path / split) for split in ("train", "val"))
    assert (val.names, val.classes, objects_of(val)) == (["b.png"], train.classes, EXPECTED[1:2])


def test_keypoints_are_dropped_with_their_boxes(tmp_path):
    document = labelled.coco_document()
    for record in document["annotations"]:
        record["keypoints"] = [*record["bbox"][:2], 2]
    crop = v2.Compose([v2.Pad([-30, 0, 0, 0]), v2.SanitizeBoundingBoxes(), v2.Pad(1)])
    dataset = load_annotated(labelled.write_coco(tmp_path, document), transforms=crop)
    target = dataset[0][1]
    assert (target["keypoints"].tolist(), target["visibility"].tolist()) == ([[[11, 11]]], [[2]])
    assert vistx.show(dataset).tiles[0][1].labels.points.tolist() == [[[11, 11]]]


@pytest.mark.parametrize("color", [0, 255])
def test_a_label_mask_may_be_in_the_alpha_channel(color, tmp_path):
    def form(ids):
        return PIL.Image.fromarray(np.dstack([ids * 0 + color] * 3 + [np.uint8(255) * (ids > 0)]))

    target = load_annotated(labelled.write_masks(tmp_path, form=form))[0][1]
    np.testing.assert_array_equal(target["segmentation"], 255 * (painted(*SCENES["a"])[1] > 0))
