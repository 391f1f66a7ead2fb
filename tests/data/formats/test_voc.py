"""Pascal VOC files give their boxes as they are written."""

import pytest

import vistx
from tests import labelled
from tests.data.formats.helpers import (
    assert_names,
)
from tests.labelled import voc_text, write
from vistx import VistxError, load_annotated


def test_voc_goes_by_the_files_own_name_and_repairs_nothing(tmp_path):
    text = voc_text("b é.png", (0, 0), [(0, (8.5, 4, 8.5, 90)), (1, ("x", 1, 2, 3))])
    write(labelled.write_voc(tmp_path) / "Annotations/a.xml", text)
    dataset = load_annotated(tmp_path)
    assert dataset[0][1]["boxes"].tolist() == [[8.5, 4, 8.5, 90]]
    ((name, reason),) = dataset.skipped
    assert name == "Annotations/a.xml"
    assert_names(reason, "line 5", "<xmin>", "'x'")
    messages = [x.message for x in vistx.diagnose(None, dataset) if x.code == "annotation-file"]
    assert any(" 0×0" in message and "40×80" in message for message in messages)


@pytest.mark.parametrize(
    "text", ["<annotation><object>", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>']
)
def test_an_image_whose_file_cannot_be_read_is_no_background_image(text, tmp_path):
    write(labelled.write_voc(tmp_path) / "Annotations/a.xml", text)
    assert load_annotated(tmp_path).names == ["JPEGImages/b é.png", "JPEGImages/c.png"]
    first = vistx.diagnose(None, tmp_path)[0]
    assert (first.code, first.severity) == ("annotation-file", "error")


def test_xml_is_read_in_the_encoding_that_it_declares_if_the_parser_has_it(tmp_path):
    expected = load_annotated(labelled.write_voc(tmp_path)).classes
    path = tmp_path / "Annotations/b é.xml"
    text = '<?xml version="1.0" encoding="{}"?>' + path.read_text("utf-8")
    path.write_bytes(text.format("windows-1252").encode("cp1252"))
    assert load_annotated(tmp_path).classes == expected
    path.write_bytes(text.format("GB2312").encode("gb2312", "replace"))
    assert "encoding GB2312" in load_annotated(tmp_path).skipped[0].reason


def test_voc_is_not_numbered_without_a_class_list_that_cannot_be_read(tmp_path):
    write(labelled.write_voc(tmp_path) / "classes.txt", "dög\ncat".encode("cp1252"))
    with pytest.raises(VistxError, match=r"classes\.txt.*encoding"):
        load_annotated(tmp_path)


def test_voc_objects_may_be_grouped(tmp_path):
    path = labelled.write_voc(tmp_path) / "Annotations/a.xml"
    text = path.read_text("utf-8").replace("</size>", "</size><objects>")
    write(path, text.replace("</annotation>", "</objects></annotation>"))
    assert len(load_annotated(tmp_path)[0][1]["boxes"]) == 2
