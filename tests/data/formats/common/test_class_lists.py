"""A class has one id and one name, however its list was saved."""

import PIL.Image
import pytest

from tests import labelled
from tests.data.formats.helpers import IDS, write_mask_set
from tests.helpers import picture
from tests.labelled import write
from vistx import VistxError, load_annotated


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
    with pytest.raises(VistxError, match=r"train/classes\.txt.*val/classes\.txt"):
        load_annotated(tmp_path)


def test_a_name_is_one_class_however_its_letters_are_stored(tmp_path):
    path = labelled.write_voc(tmp_path) / "Annotations/a.xml"
    write(path, path.read_text("utf-8").replace("cat", " do\u0308g\u00a0"))
    assert load_annotated(tmp_path).classes == ["<b>no</b>", "dög"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_darknet.labels", "sky\nvoid\nsea"),
        ("label_list.txt", "sky\nvoid\nsea"),
        ("_classes.csv", "Pixel Value, Class\n0, sky\n1, void\n2, sea"),
    ],
)
def test_class_lists_of_other_tools(name, text, tmp_path):
    write(write_mask_set(tmp_path, [PIL.Image.fromarray(IDS)]) / name, text)
    assert load_annotated(tmp_path).classes == ["sky", "void", "sea"]
