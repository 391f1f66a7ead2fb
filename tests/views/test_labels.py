import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import vistx
from tests import labelled
from tests.labelled import scene
from vistx.cli import main
from vistx.data.bundled import BOXES, SAMPLE_SETS
from vistx.pipelines.live import as_pipeline
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.session.source import Source
from vistx.views.html import decoded
from vistx.views.outputs import over_label
from vistx.views.script import loader_script
from vistx.views.workbench import inspector


def cells_of(transform, image, target):
    return [each for _, each in vistx.show(vistx.trace(transform, image, target=target)).tiles]


def rows(drawn, kind):
    return [
        row
        for x in drawn.pathways[0][0].overlay.strokes
        if x.kind == kind
        for row in x.rows.tolist()
    ]


def test_a_step_says_what_it_lost_and_the_box_is_marked_where_it_last_was():
    image, target = scene()
    crop = v2.Compose([v2.Pad([-30, 0, 0, 0]), v2.SanitizeBoundingBoxes()])
    first, cropped, last = cells_of(crop, image, {x: target[x] for x in ("boxes", "labels")})
    assert [x.tally for x in (first, cropped, last)] == [
        "3 boxes",
        "3 → 2 boxes (1 more with no area)",
        "2 boxes",
    ]
    assert (rows(first, "lost"), rows(cropped, "lost")) == (target["boxes"][:1].tolist(), [])


def test_of_more_keypoints_than_are_drawn_the_first_ones_are():
    points = tv_tensors.KeyPoints(torch.rand(4000, 2) * 50, canvas_size=(60, 90))
    drawn = cells_of(v2.Identity(), scene()[0], points)[0]
    assert len(rows(drawn, "point")) == 3000


def test_a_box_outside_is_drawn_there_and_has_room():
    boxes = tv_tensors.BoundingBoxes([[80, -5, 100, 20]], format="XYXY", canvas_size=(60, 90))
    drawn = cells_of(v2.Identity(), scene()[0], boxes)[0]
    assert (rows(drawn, "box"), drawn.pathways[0][0].extent) == (boxes.tolist(), (65, 100))
    assert drawn.tally == "1 box (1 past the edge)"


@pytest.mark.parametrize("key", ["segmentation", "masks"])
@pytest.mark.parametrize("size", [(60, 90), (900, 500)])
def test_each_class_is_drawn_over_its_own_pixels(key, size):
    image, target = scene(*size)
    target = {key: target[key], "labels": target["labels"] + 1}
    regions = cells_of(v2.Identity(), image, target)[0].pathways[0][0].overlay.regions
    assert [each.of.key for each in regions] == [1, 2, 3]
    for label, (_, uri, (left, top, width, height)) in enumerate(regions):
        across, down = np.divide(decoded(uri).size, (width, height))
        placed = across, 0, -left * across, 0, down, -top * down
        whole = decoded(uri).transform(image.size, PIL.Image.Transform.AFFINE, placed)
        drawn, own = np.asarray(whole) > 0, labelled.pixels_of(image, label)
        assert (drawn & own).sum() / (drawn | own).sum() > 0.95


@pytest.mark.parametrize(("factor", "names"), [(1, ["class 1", "ignore"]), (255, ["class 255"])])
def test_255_is_the_ignore_index_unless_it_is_the_foreground(factor, names):
    image, target = scene()
    mask = tv_tensors.Mask(target["masks"][0] * factor)
    drawn = cells_of(v2.Pad(4, {tv_tensors.Mask: 255, "others": 0}), image, mask)[1]
    assert [each.name for each in drawn.pathways[0][0].overlay.classes] == names


def test_left_and_right_have_their_colours_and_unlabelled_points_are_left_out():
    points = tv_tensors.KeyPoints(torch.arange(34.0).reshape(1, 17, 2), canvas_size=(60, 90))
    target = {"keypoints": points, "visibility": (torch.arange(17) != 1)[None]}
    strokes = cells_of(v2.Identity(), scene()[0], target)[0].pathways[0][0].overlay.strokes
    shown = {x.key: x for x in strokes if x.kind == "point"}
    assert shown["left"].rows[:, 0].tolist() == [*range(6, 32, 4)]
    assert shown["left"].color != shown["right"].color


def test_a_batch_is_shown_with_its_labels_and_their_names_stay_text(tmp_path):
    dataset = vistx.load_annotated(labelled.write_coco(tmp_path), transforms=v2.ToImage())
    loader = DataLoader(dataset, 3, collate_fn=vistx.pad_collate)
    for thing in (loader, next(iter(loader)), dataset, tmp_path):
        tiles = vistx.show(thing).tiles
        assert [each.tally for _, each in tiles] == ["2 boxes", "1 box", "0 boxes"]
        assert rows(tiles[1][1], "box") == [[4, 16, 28, 48]]
    vistx.show(loader).save(tmp_path / "sheet.png")
    pixels = np.asarray(PIL.Image.open(tmp_path / "sheet.png").convert("RGB"))
    assert (pixels == (0xB5, 0x8C, 0xFF)).all(2).sum() > 500  # the second class's colour
    assert (
        main(
            [
                "report",
                str(tmp_path / "images"),
                "--annotations",
                str(tmp_path / "annotations"),
                "-o",
                str(tmp_path / "r.html"),
                "--workers",
                "0",
            ]
        )
        == 0
    )
    report = (tmp_path / "r.html").read_text("utf-8")
    assert ("&lt;b&gt;no" in report, "<b>no" in report, str(tmp_path) in report) == (
        True,
        False,
        False,
    )


def test_the_inspector_names_what_is_under_the_pointer(tmp_path):
    session = Session(Source.of(labelled.write_coco(tmp_path)), Settings(), Resources())
    assert inspector.pixel(session, 0, 0, 0, 0, 10, 10).endswith("real · cat mask · cat box")
    assert inspector.pixel(session, 0, 0, 0, 0, 30, 10).endswith("real")


def test_a_models_output_is_held_against_its_label():
    image, target = scene()
    ids = target["segmentation"]
    result = vistx.trace(v2.Identity(), image, target=ids).input
    scores = torch.nn.functional.one_hot(ids.long()).permute(2, 0, 1).float()
    assert over_label(scores, result).text.startswith("100% ")


@pytest.mark.parametrize("padding", [0, 40])
@pytest.mark.parametrize("is_all_background", [False, True])
def test_a_segmenter_is_scored_by_mean_iou_on_real_pixels(padding, is_all_background):
    from torchmetrics.functional.classification import multiclass_jaccard_index

    ids = torch.zeros(20, 30, dtype=torch.uint8)
    ids[2:6, 3:9] = 2
    ids[10:, :4] = 255
    image = tv_tensors.Image(torch.zeros(3, 20, 30))
    result = vistx.trace(v2.Pad(padding), image, target=tv_tensors.Mask(ids)).steps[-1]
    predicted = torch.zeros(20, 30, dtype=torch.int64)
    if not is_all_background:
        predicted[3:8, 3:9] = 2
        predicted[15:, :10] = 1
    padded = torch.nn.functional.pad(predicted, [padding] * 4)
    scores = torch.nn.functional.one_hot(padded, 5).permute(2, 0, 1)
    expected = multiclass_jaccard_index(predicted, ids.long(), 5, ignore_index=255)
    assert over_label(scores, result).text == f"{expected:.0%} mean IoU"


SAMPLES = SAMPLE_SETS[BOXES].parent
ALBUMENTATIONS = vistx.Pipeline((Step.of("A.Affine"), Step.of("A.ToTensorV2")))


@pytest.mark.parametrize(
    ("folder", "pipeline"),
    [
        ("detection", PRESETS["Detection"]),
        ("segmentation", PRESETS["Segmentation"]),
        ("detection", ALBUMENTATIONS),
        ("segmentation", ALBUMENTATIONS),
    ],
)
@pytest.mark.filterwarnings("ignore:the size of")
def test_the_exported_script_loads_the_labels_and_runs(folder, pipeline):
    source, scope = Source.of(SAMPLES / folder), {"__name__": "__main__"}
    exec(
        loader_script(Session(source, Settings(pipeline=pipeline), Resources()), is_sent=False),
        scope,
    )
    assert scope["targets"][0].keys() == source.items.dataset[0][1].keys()


def test_a_fill_for_the_label_mask_is_read_written_and_built():
    code = 't = v2.Compose([v2.Pad(1, fill={tv_tensors.Mask: 255, "others": (1, 2, 3)})])'
    pipeline = vistx.parse_python(code)["t"]
    assert vistx.parse_python(pipeline.to_python())["transform"] == pipeline
    assert vistx.Pipeline.from_json(pipeline.to_json()) == as_pipeline(pipeline.build()) == pipeline
    image, target = pipeline.build()(*scene())
    assert (image.getpixel((0, 0)), target["segmentation"][0, 0]) == ((1, 2, 3), 255)
