"""A table of colours names and numbers the classes of label masks."""

import numpy as np
import PIL.Image
import pytest

import vistx
from tests import labelled
from tests.data.formats.helpers import (
    COLORS,
    IDS,
    TABLE,
    assert_names,
    ids_of,
    with_palette,
    write_mask_set,
)
from tests.labelled import SCENES, painted, write
from vistx import VistxError, load_annotated


def test_a_table_names_the_colours_and_a_stray_one_is_ignored_and_reported(tmp_path):
    colors = np.array([(9, 9, 9), (0, 0, 7), (0, 7, 0), (7, 0, 0)], np.uint8)
    labelled.write_masks(tmp_path, form=lambda ids: PIL.Image.fromarray(colors[ids]))
    write(tmp_path / "class_dict.csv", "name,r,g,b\nroad,9,9,9\ndog,0,7,0\ncat,0,0,7\n")
    dataset = load_annotated(tmp_path)
    assert dataset.classes == ["road", "dog", "cat"]
    expected = np.array([0, 2, 1, 255])[painted(*SCENES["a"])[1]]
    np.testing.assert_array_equal(dataset[0][1]["segmentation"], expected)
    finding = vistx.diagnose(None, dataset)[0]
    assert finding.code == "annotation-file"
    assert_names(finding.message, "masks/a.png", "832 pixels")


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
        write_mask_set(tmp_path, [PIL.Image.fromarray(COLORS[IDS]), shuffled]) / "class_dict.csv",
        text,
    )
    assert load_annotated(tmp_path).classes == ["sky", "void", "sea"]
    np.testing.assert_array_equal(ids_of(tmp_path), [IDS, IDS])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,x,y,z\nsky,200,10,30", "line 1: .*'name, x, y, z'"),
        (TABLE + "sand,300,0,0", "line 5: .*'sand, 300, 0, 0'"),
        (TABLE + "sand,0,0,0", "line 5: 'sand'.*'void'"),
        ("sky,0,200,10,30", "line 1: .*header"),
        ("", "no class"),
        (TABLE.replace("sea", "Küste").encode("cp1252"), "encoding"),
    ],
)
def test_colours_are_not_numbered_without_a_table_that_cannot_be_read(text, cause, tmp_path):
    write(write_mask_set(tmp_path, [PIL.Image.fromarray(COLORS[IDS])]) / "class_dict.csv", text)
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
    write(write_mask_set(tmp_path, [mask]) / "class_dict.csv", TABLE)
    np.testing.assert_array_equal(ids_of(tmp_path), [IDS])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("colors.csv", TABLE),
        ("labelmap.txt", "# label:color_rgb\nsky:200,10,30::\nvoid:0,0,0::\nsea:30,10,200::"),
        ("label_colors.txt", "200 10 30\tsky\n0 0 0\t\tvoid\n30 10 200\tsea"),
    ],
)
def test_tables_of_other_tools(name, text, tmp_path):
    write(write_mask_set(tmp_path, [PIL.Image.fromarray(COLORS[IDS])]) / name, text)
    assert load_annotated(tmp_path).classes == ["sky", "void", "sea"]
    np.testing.assert_array_equal(ids_of(tmp_path), [IDS])


def test_class_ids_beside_colours_need_a_table(tmp_path):
    write_mask_set(tmp_path, [PIL.Image.fromarray(IDS), PIL.Image.fromarray(COLORS[IDS])])
    with pytest.raises(VistxError, match=r"class_dict\.csv"):
        load_annotated(tmp_path)
    write(tmp_path / "class_dict.csv", TABLE)
    np.testing.assert_array_equal(ids_of(tmp_path), [IDS, IDS])
