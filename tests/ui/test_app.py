"""The server's side of the workbench, without a browser."""

import re
import runpy
import shutil

import pytest

from vistx.steps.catalog import CATALOG

pytest.importorskip("gradio")

import html

from tests.helpers import varied_sizes, write_images
from tests.ui.client import page_of, settings
from vistx import Pipeline, VistxError
from vistx.limits import LOCAL, PUBLIC
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.ui.uploads import Uploads
from vistx.views.workbench import TABS


def draw(ask, settings):
    return page_of(ask("draw", settings))


def script_of(ask, settings):
    return html.unescape(re.sub("<.*?>", "", ask("draw", settings)["value"]["view"]))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"shuffle": True, "seed": 7},
        {"strategy": "random", "multiple": 32, "pipeline": PRESETS["None"]},
        {"batch_size": 0, "megapixels": 0.05, "shuffle": True},
        {"pipeline": PRESETS["Small objects"]},
    ],
)
def test_the_exported_script_makes_the_batches_shown(server, tmp_path, capsys, changes):
    sizes = {f"{index}.png": size for index, size in enumerate(varied_sizes(14))}
    ask = server(write_images(tmp_path / 'it\'s "mine"', sizes))
    shown = draw(ask, settings("batches", **changes))
    (script := tmp_path / "train.py").write_text(script_of(ask, settings("export", **changes)))
    made = runpy.run_path(script, run_name="__main__")

    shapes = re.findall(r'title="N×C×H×W">(.*?)<', shown)
    assert capsys.readouterr().out.splitlines() == [f"({s.replace('×', ', ')})" for s in shapes]
    names = [
        made["dataset"].names[index] for batch in made["sampler"].plan.batches for index in batch
    ]
    assert names == re.findall(r'title="(\d+\.png), height', shown)


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_batches_tab_warns_where_size_goes_with_class(server, tmp_path, is_tied):
    sizes = sorted(varied_sizes(60), key=min) if is_tied else varied_sizes(60)
    files = {f"{'abc'[index // 20]}/{index}.png": size for index, size in enumerate(sizes)}
    shown = draw(server(write_images(tmp_path / "crops", files)), settings("batches"))
    assert ("do not train on buckets" in shown) == is_tied
    assert "shuffle as usual" in shown


@pytest.mark.parametrize("preset", PRESETS)
def test_every_tab_draws_with_every_preset(server, folder, preset):
    ask = server(folder)
    for tab in TABS:
        drawn = draw(ask, settings(tab, PRESETS[preset]))
        assert "3 images" in drawn
        assert {"export": "load_images", "data": "dogs"}.get(tab, "cats/10.png") in drawn


def test_a_file_that_fails_on_decoding_is_named_and_shifts_nothing(server, folder):
    file = folder / "cats" / "10.png"
    file.write_bytes(file.read_bytes()[:500])
    page = draw(server(folder), settings("steps"))
    rows = page.split("data-image=")[1:]
    assert ["cannot read cats/10.png" in row for row in rows] == [False, True, False]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"batch_size": 0}, "Give a batch size"),
        ({"batch_size": -1}, "got -1"),
        ({"megapixels": "many"}, "reload"),
        ({"device": "tpu"}, "tpu"),
        ({"seed": 2.5}, "The seed should be a valid integer"),
        ({"strategy": "your loader"}, "no DataLoader"),
    ],
)
def test_bad_settings_get_a_message(server, folder, changes, cause):
    assert cause in draw(server(folder), settings("steps", **changes))


def test_a_preview_holds_only_the_rows_in_sight_from_the_edited_step_on(server, folder):
    shown, edited = (
        Pipeline((Step.of("v2.Pad"), Step.of("v2.RandomCrop", size=n))) for n in (20, 30)
    )
    chosen = settings("steps", edited, other=["", shown.to_json()])
    cells = server(folder)("preview", chosen, images=[0, 2])["value"]
    assert [cell[:2] for cell in cells] == [(0, 2), (2, 2)]
    assert all("3×30×30" in cell[2] for cell in cells)


def test_the_exported_script_leaves_out_what_the_batches_leave_out(
    server, folder, tmp_path, capsys
):
    raw = settings("export", Pipeline((Step.of("v2.RandomCrop", size=40),)))
    (tmp_path / "train.py").write_text(script_of(server(folder), raw))
    runpy.run_path(str(tmp_path / "train.py"), run_name="__main__")
    assert capsys.readouterr().out == "(2, 3, 40, 40)\n"


def test_a_page_of_damaged_files_keeps_the_plan_and_is_named(server, tmp_path):
    write_images(tmp_path, {f"{index}.png": (40, 40) for index in range(9)})
    (tmp_path / "8.png").write_bytes((tmp_path / "8.png").read_bytes()[:500])
    summary = draw(server(tmp_path), settings("overview", page=1))
    assert "3 batches" in summary
    assert "Training would stop at <bdi>8.png" in summary


def test_an_image_step_on_a_clip_with_channels_last_is_named(server, folder):
    pipeline = Pipeline((Step.of("vistx.PadToMultiple"),), "clip")
    assert "wrong-layout" in server(folder)("findings", settings("steps", pipeline))["value"]


def test_images_that_the_model_cannot_take_are_named_and_left_out_of_the_batch(server, folder):
    write_images(folder, {"fits.png": (16, 24)})
    raw = settings("model", PRESETS["None"], model="UNet")
    page = draw(server(folder), raw)
    assert "needs sides that are multiples of 8 (PadToMultiple makes them so), got 33×47" in page
    assert "2 images as one batch, padded with zeros to 3×400×200" in page


def test_only_listed_models_load_and_only_a_local_app_downloads(server, folder):
    ask = server(folder, limits=PUBLIC)
    assert "must be one of" in draw(ask, settings("model", model="os:getcwd"))
    raw = settings("model", model="resnet18", pretrained=True)
    assert "downloads no weights" in draw(ask, raw)


def test_an_upload_reads_and_writes_only_its_own_files(folder):
    uploads = Uploads(LOCAL)
    (uploads.inbox / "digest").mkdir()
    sent = shutil.copy(folder / "cats/2.png", uploads.inbox / "digest")
    for name, path in [("../c.png", sent), ("c.png", str(folder / "cats/2.png"))]:
        with pytest.raises(VistxError, match="not an uploaded file"):
            uploads.claim([{"name": name, "path": path}])
    assert uploads.claim([{"name": "a/b/c.png", "path": sent}]).items.labels == ["b"]


@pytest.mark.parametrize("name", [name for name in CATALOG if not name.startswith("v1.")])
def test_any_step_can_follow_a_normalised_image(server, tmp_path, name):
    pipeline = Pipeline((*PRESETS["Small objects"].steps, Step.of(name)))
    ask = server(write_images(tmp_path, {"a.png": (20, 30)}))
    for part in ("draw", "findings"):
        assert "value" in ask(part, settings("steps", pipeline))
