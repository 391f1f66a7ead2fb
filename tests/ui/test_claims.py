"""What the tabs and their figures say is so."""

import base64
import io
import re

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect

import vistx
from tests.helpers import picture, varied_sizes, write_images
from tests.ui.client import page_of, settings
from vistx.cli import main
from vistx.pipelines.presets import PRESETS
from vistx.views.figures.fonts import lettered
from vistx.views.html import small_percent


@pytest.fixture
def crops(tmp_path):
    names = [f"a/{n}217.jpg" for n in range(1, 60)] + ["b/217.jpg"]
    return write_images(tmp_path / "crops", dict(zip(names, varied_sizes(60), strict=True)))


def test_the_example_models_leak_is_no_finding_unless_it_was_chosen(server, crops):
    for model, is_found in (None, False), ("FCN", True):
        found = server(crops, model=model)("findings", settings("overview"))["value"]
        assert ("padding-leak" in found) == is_found


def test_find_opens_the_file_of_that_name_in_the_chosen_strategy(server, crops):
    chosen = settings("batches", find="217.jpg", strategy="area", drawn=["random"])
    page = page_of(server(crops)("draw", chosen))
    assert set(re.findall(r'slot marked".*?title="(.*?),', page)) == {"b/217.jpg"}
    assert "<h4>area: " in page


def test_the_largest_batch_is_that_of_the_plan_command(server, crops, capsys):
    main(["plan", str(crops), "--batch-size", "4"])
    planned = re.findall(r"([\d.]+) MB\n", capsys.readouterr().out)
    shown = re.findall(
        r"([\d.]+) MB", page_of(server(crops)("draw", settings("batches", PRESETS["None"])))
    )
    np.testing.assert_allclose(np.array(shown, float), np.array(planned, float), atol=0.06)


def test_small_shares_keep_their_digits():
    assert list(map(small_percent, [0.000372, 0.0051, 0.256])) == ["0.037%", "0.51%", "26%"]


def test_a_figure_follows_the_page_and_the_hatch(server, crops):
    def oranges(name, hatch=True, **changes):
        data = ask("download", settings("export", **changes), name=name, hatch=hatch)["value"]
        pixels = np.array(PIL.Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB"))
        return (pixels == (255, 148, 24)).all(2).sum()

    ask = server(crops)
    assert oranges("steps.png", hatch=False) == oranges("batches.png", hatch=False) == 0
    assert 0 < oranges("batches.png") != oranges("batches.png", batch_page=1)


def test_a_letter_that_no_font_has_is_spelt_out():
    assert lettered("a\U0010fffd") == ("a\\U0010fffd", ["DejaVu Sans"])


def test_twelve_bits_in_a_colour_file_are_named(tmp_path):
    import cv2

    values = np.random.default_rng(0).integers(0, 4096, (20, 20, 3), np.uint16)
    for name, scale in ("dim.tif", 1), ("full.tif", 16):
        cv2.imwrite(str(tmp_path / name), values * scale)
    assert [(x.code, x.images) for x in vistx.diagnose(None, tmp_path)] == [
        ("depth-clipped", ["dim.tif"])
    ]


def test_each_deep_file_can_be_scaled_by_its_own_range(tmp_path):
    for name, values in ("a.png", np.uint16([[100, 4000]])), ("b.tif", np.float32([[-2, 0.5]])):
        PIL.Image.fromarray(values).save(tmp_path / name)
        assert np.array(vistx.read_image(tmp_path / name, "L", "own")).tolist() == [[0, 255]]


def test_clips_of_unequal_length_are_not_captioned_as_a_batch(server, tmp_path):
    for count in 2, 3:
        first, *others = (picture(20, 20, seed) for seed in range(count))
        first.save(tmp_path / f"{count}.gif", save_all=True, append_images=others)
    pipeline = vistx.Pipeline((vistx.pipelines.step.Step.of("vistx.ConvertTHWCtoTCHW"),), "clip")
    page = page_of(server(tmp_path)("draw", settings("overview", pipeline)))
    assert "they differ in frames" in page
    assert "0% padding" not in page
    assert "batch padding" not in page


def test_the_inspector_opens_what_was_clicked_and_zooms_to_its_middle(page):
    page.get_by_role("button", name="Open the padding mask of 01_cat.jpg").dblclick()
    expect(page.locator("#inspector .picture.mask")).to_be_visible()
    for _ in range(3):
        page.get_by_role("button", name="Zoom in").click()
    middle = "x => (x.scrollLeft + x.clientWidth / 2) / x.scrollWidth"
    assert page.locator("#inspector .stage").evaluate(middle) == pytest.approx(0.5, abs=0.02)


def test_files_that_were_picked_and_left_out_are_named(page, folder):
    for name in "film.mp4", "bare", ".hidden.png":
        (folder / name).write_bytes(b"x")
    picked = [folder / name for name in ("film.mp4", "bare", ".hidden.png", "dogs/1.png")]
    page.locator("[name=files]").set_input_files(picked)
    expect(page.locator("#notice")).to_contain_text("film.mp4, bare, .hidden.png")


def test_at_1280_px_nothing_is_cut_off_and_the_tabs_come_first(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.wait_for_selector(".findings-list .open")
    cut = "xs => xs.filter(x => x.scrollWidth > x.clientWidth + 1).length"
    assert page.locator(".findings-list .open *, .row.head > div").evaluate_all(cut) == 0
    assert page.locator("#summary").bounding_box()["height"] < 40
    alts = page.locator("#overview .grid img[alt]:not([alt=''])").evaluate_all(
        "x => x.map(y => y.alt)"
    )
    assert len(set(alts)) == len(alts) == 16
    for _ in range(6):
        page.keyboard.press("Tab")
        if page.locator("[role=tab]:focus").count():
            break
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tab", name="Data")).to_have_attribute("aria-selected", "true")


def test_a_file_that_does_not_fit_in_memory_is_not_called_broken(folder, monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr(PIL.Image.Image, "convert", refuse)
    with pytest.raises(vistx.VistxError, match="not enough free memory"):
        vistx.read_image(folder / "dogs/1.png")
