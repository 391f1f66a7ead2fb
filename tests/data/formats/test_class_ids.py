"""A class has one id, however its list, its table or its label masks were saved."""

import json

import numpy as np
import PIL.Image
import pytest

from tests import labelled
from tests.helpers import picture
from tests.labelled import write
from vistx import VistxError, load_annotated

IDS = np.repeat(np.repeat(np.array([[0, 1], [2, 0]], np.uint8), 4, 0), 4, 1)
COLORS = np.array([(200, 10, 30), (0, 0, 0), (30, 10, 200)], np.uint8)
TABLE = "name,r,g,b\nsky,200,10,30\nvoid,0,0,0\nsea,30,10,200\n"


def write_masks(root, masks):
    for number, mask in enumerate(masks):
        write(root / f"images/{number}.png", picture(8, 8))
        write(root / f"masks/{number}.png", mask)
    return root


def ids_of(root):
    return [target["segmentation"].numpy() for _, target in load_annotated(root)]


def with_palette(ids, colors):
    image = PIL.Image.fromarray(ids)
    image.putpalette(np.array(colors, np.uint8).tobytes())
    return image


def in_color(color):
    return PIL.Image.fromarray(np.where((IDS == 1)[..., None], color, 0).astype(np.uint8))


@pytest.mark.parametrize(
    "text",
    [
        "car\r\r\ndog\r\r\n",
        "\ncar\n\n  \ndog",
        "# my classes\ncar\ndog",
        "__ignore__\ncar\ndog",
        "0: car\n1: dog",
        "1\tdog\n0\tcar",
    ],
)
def test_a_class_list_as_people_save_it(text, tmp_path):
    write(tmp_path / "a.png", picture(8, 8))
    write(tmp_path / "a.txt", "1 .5 .5 .5 .5")
    write(tmp_path / "classes.txt", text)
    dataset = load_annotated(tmp_path)
    assert (dataset.classes, dataset.skipped) == (["car", "dog"], [])


def test_class_lists_of_two_splits_must_agree(tmp_path):
    for split, text in (("train", "10 euro"), ("val", "10 euro\n20 euro")):
        write(tmp_path / f"images/{split}/a.png", picture(8, 8))
        write(tmp_path / f"labels/{split}/a.txt", "0 .5 .5 .5 .5")
        write(tmp_path / f"labels/{split}/classes.txt", text)
    assert load_annotated(tmp_path).classes == ["10 euro", "20 euro"]
    write(tmp_path / "labels/val/classes.txt", "20 euro\n10 euro")
    with pytest.raises(VistxError, match="number the classes differently"):
        load_annotated(tmp_path)


def test_voc_is_not_numbered_without_a_class_list_that_cannot_be_read(tmp_path):
    write(labelled.write_voc(tmp_path) / "classes.txt", "dög\ncat".encode("cp1252"))
    with pytest.raises(VistxError, match=r"classes\.txt.*encoding"):
        load_annotated(tmp_path)


def test_a_name_is_one_class_however_its_letters_are_stored(tmp_path):
    path = labelled.write_voc(tmp_path) / "Annotations/a.xml"
    write(path, path.read_text("utf-8").replace("cat", " do\u0308g\u00a0"))
    assert load_annotated(tmp_path).classes == ["<b>no</b>", "dög"]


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


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ", ").replace("\n", "\r\r\n"),
        TABLE.partition("\n")[2],
        "sep=;\nMy classes;;;\n;;;\n" + TABLE.replace(",", ";") + ";;;\n",
        "name,b,g,r\nsky,30,10,200\nvoid,0,0,0\nsea,200,10,30",
        ',Red,Green,Blue,Class Name\n0,200.0,10,30,"sky"\n1,0,0,0,void\n2,30,10,200,sea',
        "id,name,r,g,b\n2,sea,30,10,200\n0,sky,200,10,30\n1,void,0,0,0",
    ],
)
def test_a_table_of_colours_as_people_save_it(text, tmp_path):
    shuffled = with_palette((IDS + 1) % 3, COLORS[[2, 0, 1]])
    write(
        write_masks(tmp_path, [PIL.Image.fromarray(COLORS[IDS]), shuffled]) / "class_dict.csv", text
    )
    assert load_annotated(tmp_path).classes == ["sky", "void", "sea"]
    np.testing.assert_array_equal(ids_of(tmp_path), [IDS, IDS])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,x,y,z\nsky,200,10,30", "line 1: a class must have a name"),
        (TABLE + "sand,300,0,0", "line 5: a class must have a name"),
        (TABLE + "sand,0,0,0", "'sand' has the colour of 'void'"),
        ("sky,0,200,10,30", "need a header"),
        ("", "no class"),
        (TABLE.replace("sea", "Küste").encode("cp1252"), "encoding"),
    ],
)
def test_colours_are_not_numbered_without_a_table_that_cannot_be_read(text, cause, tmp_path):
    write(write_masks(tmp_path, [PIL.Image.fromarray(COLORS[IDS])]) / "class_dict.csv", text)
    with pytest.raises(VistxError, match=cause):
        load_annotated(tmp_path)


@pytest.mark.parametrize(
    "mask",
    [
        PIL.Image.fromarray(IDS),
        PIL.Image.fromarray(IDS).convert("RGB"),
        with_palette(IDS, [(0, 0, 0), (128, 0, 0), (0, 128, 0)]),
    ],
)
def test_files_that_lack_the_tables_colours_hold_its_rows(mask, tmp_path):
    write(write_masks(tmp_path, [mask]) / "class_dict.csv", TABLE)
    np.testing.assert_array_equal(ids_of(tmp_path), [IDS])


@pytest.mark.parametrize(
    "usual", [in_color((255, 255, 255)), in_color((128, 0, 0)), in_color((255,) * 3).convert("1")]
)
def test_a_colour_that_one_file_of_many_has_is_a_class(usual, tmp_path):
    masks = [usual] * 40
    masks[37] = in_color((0, 9, 200))
    highest = [int(ids.max()) for ids in ids_of(write_masks(tmp_path, masks))]
    assert highest == [2] * 37 + [1, 2, 2]


def test_palettes_of_their_own_are_read_by_their_colours(tmp_path):
    ones = (IDS == 1).astype(np.uint8)
    red, blue = (with_palette(ones, [(0, 0, 0), color]) for color in [(255, 0, 0), (0, 0, 255)])
    np.testing.assert_array_equal(ids_of(write_masks(tmp_path, [red, blue])), [2 * ones, ones])


@pytest.mark.parametrize("foreground", [1, 255])
def test_a_binary_set_has_one_foreground_however_its_files_are_saved(foreground, tmp_path):
    ones = (IDS == 1).astype(np.uint8)
    one_bit = PIL.Image.fromarray(IDS == 1)
    masks = [one_bit] * 20 + [with_palette(ones, [(0, 0, 0), (255, 255, 255)])]
    masks[19] = PIL.Image.fromarray(ones * np.uint8(foreground))
    np.testing.assert_array_equal(ids_of(write_masks(tmp_path, masks)), [ones * foreground] * 21)


def test_files_of_0_and_1_beside_files_of_0_and_255_need_a_word_on_255(tmp_path):
    ones = (IDS == 1).astype(np.uint8)
    write_masks(tmp_path, [PIL.Image.fromarray(ones), PIL.Image.fromarray(ones * 255)])
    with pytest.raises(VistxError, match=r"masks/0\.png has 0 and 1.*masks/1\.png has 0 and 255"):
        load_annotated(tmp_path)
    write(tmp_path / "classes.txt", "background\ncrack")
    np.testing.assert_array_equal(ids_of(tmp_path), [ones, ones * 255])


@pytest.mark.parametrize(("usual", "odd"), [(255, 1), (1, 255)])
def test_an_odd_file_beyond_the_sample_is_mended_or_reported(usual, odd, tmp_path, monkeypatch):
    monkeypatch.setattr("vistx.data.formats.masks.inference._BINARY_SAMPLE", 2)
    ones = (IDS == 1).astype(np.uint8)
    write_masks(tmp_path, [PIL.Image.fromarray(ones * np.uint8(x)) for x in (usual, odd, usual)])
    dataset = load_annotated(tmp_path)
    assert dataset[1][1]["segmentation"].max() == 255
    assert len(list(dataset.label_problems(1))) == (usual == 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("colors.csv", TABLE),
        ("labelmap.txt", "# label:color_rgb\nsky:200,10,30::\nvoid:0,0,0::\nsea:30,10,200::"),
        ("label_colors.txt", "200 10 30\tsky\n0 0 0\t\tvoid\n30 10 200\tsea"),
    ],
)
def test_tables_of_other_tools(name, text, tmp_path):
    write(write_masks(tmp_path, [PIL.Image.fromarray(COLORS[IDS])]) / name, text)
    assert load_annotated(tmp_path).classes == ["sky", "void", "sea"]
    np.testing.assert_array_equal(ids_of(tmp_path), [IDS])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_darknet.labels", "sky\nvoid\nsea"),
        ("label_list.txt", "sky\nvoid\nsea"),
        ("_classes.csv", "Pixel Value, Class\n0, sky\n1, void\n2, sea"),
    ],
)
def test_class_lists_of_other_tools(name, text, tmp_path):
    write(write_masks(tmp_path, [PIL.Image.fromarray(IDS)]) / name, text)
    assert load_annotated(tmp_path).classes == ["sky", "void", "sea"]


def test_a_class_list_does_not_name_colours(tmp_path):
    write(write_masks(tmp_path, [PIL.Image.fromarray(COLORS[IDS])]) / "classes.txt", "a\nb\nc")
    dataset = load_annotated(tmp_path)
    assert dataset.classes == ["0", "1", "2"]
    assert "which colour is which class" in dataset.skipped[0].reason


def test_class_ids_beside_colours_need_a_table(tmp_path):
    write_masks(tmp_path, [PIL.Image.fromarray(IDS), PIL.Image.fromarray(COLORS[IDS])])
    with pytest.raises(VistxError, match=r"class_dict\.csv"):
        load_annotated(tmp_path)
    write(tmp_path / "class_dict.csv", TABLE)
    np.testing.assert_array_equal(ids_of(tmp_path), [IDS, IDS])
