"""The lines of YOLO label files are read as boxes, polygons or poses, or are reported."""

import pytest
import torch

import vistx
from tests import labelled
from tests.data.formats.helpers import EXPECTED, objects_of
from tests.helpers import picture, write_images
from tests.labelled import write
from vistx import VistxError, load_annotated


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
    with pytest.raises(VistxError, match=r'\b9\b.*format="yolo-polygons".*"yolo-poses"'):
        load_annotated(tmp_path)
    assert load_annotated(tmp_path, format="yolo-polygons")[0][1]["masks"].any()
    by_format = load_annotated(tmp_path, format="yolo-poses")
    write(tmp_path / "data.yaml", "kpt_shape: [2, 2]\nnames: {1: no}\ndownload: exit 1")
    for dataset in (by_format, load_annotated(tmp_path)):
        assert dataset[0][1]["keypoints"].tolist() == [[[80, 40], [120, 50]]]
    assert (by_format.classes, dataset.classes) == (["0", "1"], ["0", "no"])


def test_an_endless_outline_is_refused_before_it_is_painted(tmp_path):
    write(labelled.write_yolo(tmp_path) / "labels/a.txt", "0 0 0 1e9 0 1e9 1e9")
    with pytest.raises(VistxError, match=r"labels/a\.txt: .*outline.*2,000,000"):
        load_annotated(tmp_path)[0]


@pytest.mark.parametrize("polygons", [False, True])
def test_yolo_lines_may_end_in_a_confidence(polygons, tmp_path):
    expected = [
        target for _, target in load_annotated(labelled.write_yolo(tmp_path, polygons=polygons))
    ]
    for path in tmp_path.glob("labels/*"):
        path.write_text(path.read_text().replace("\n", " 0.87\n"))
    dataset = load_annotated(tmp_path)
    assert dataset.skipped == []
    torch.testing.assert_close([target for _, target in dataset], expected)


def test_a_pose_may_end_in_a_confidence_and_is_never_taken_for_a_polygon(tmp_path):
    write(tmp_path / "a.png", picture(100, 200))
    write(tmp_path / "a.txt", "0 .5 .5 .4 .4  .4 .4 .98  .6 .5 .91  .5 .6 .02  .87\n" * 2)
    with pytest.raises(VistxError, match="yolo-poses"):
        load_annotated(tmp_path)
    expected = [[80, 40], [120, 50], [100, 60]]
    assert load_annotated(tmp_path, format="yolo-poses")[0][1]["keypoints"][0].tolist() == expected
    write(tmp_path / "data.yaml", "kpt_shape: [3, 3]")
    assert load_annotated(tmp_path)[0][1]["keypoints"][0].tolist() == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 .97 .5 .5 .2 .2", "confidence second"),
        ("0 .97 .5 .5 .2 .2\n0 .5 .5 .5 .2 .2\n0 .6 .9 .5 .4 .2\n0 .9 .3 .5 .2 .2", "second"),
        ("0 .5 .5 .2 .2 45", "line 1: .*box.* 5 .*got 6"),
        ("0 .5 .5 .2 .2 .9 17", "line 1: .*track id.*17"),
    ],
)
def test_other_columns_are_not_taken_for_a_confidence(line, cause, tmp_path):
    write(tmp_path / "a.png", picture(8, 8))
    write(tmp_path / "a.txt", line)
    with pytest.raises(VistxError, match=cause):
        load_annotated(tmp_path)
