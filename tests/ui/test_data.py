"""The Data tab: by its answers, and then in a browser."""

import json
import re
from html import unescape

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from playwright.sync_api import expect

import vistx
from tests.helpers import ROOT, varied_sizes, write_images
from tests.ui.client import page_of, settings
from vistx.data import image_set
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.session.source import Source
from vistx.views.histograms import histogram

FILES = {f"{'abc'[n % 3]}/{n}.png": size for n, size in enumerate(varied_sizes(30))}
SQUARE = vistx.Pipeline((Step.of("vistx.PadToSquare"),))


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    folder = write_images(tmp_path_factory.mktemp("crops"), FILES)
    PIL.Image.open(folder / "a/3.png").convert("L").save(folder / "a/3.png")
    return folder


def scanned(ask, chosen):
    while "data-later" in page_of(ask("draw", chosen)):
        ask("scan", chosen)
    return page_of(ask("draw", chosen))


def selected(ask, pipeline=SQUARE, **filters):
    scanned(ask, chosen := settings("data", pipeline, **filters))
    return ["/".join(x.split("/")[-2:]) for x in ask("listed", chosen)["value"].splitlines()]


@pytest.mark.parametrize(
    ("filters", "passes"),
    [
        ({"name_part": "B/1"}, lambda name, h, w: "b/1" in name),
        ({"of_class": "c"}, lambda name, h, w: name[0] == "c"),
        ({"mode": "L"}, lambda name, h, w: name == "a/3.png"),
        ({"side_min": 80, "side_max": 120}, lambda name, h, w: 80 <= max(h, w) <= 120),
        ({"aspect_min": 1.2}, lambda name, h, w: w / h >= 1.2),
        ({"aspect_min": 1, "aspect_max": 1, "stage": "after"}, lambda name, h, w: True),
        ({"padding_min": 30}, lambda name, h, w: 1 - h * w / max(h, w) ** 2 >= 0.3),
        (
            {"of_class": "a", "side_max": 100},
            lambda name, h, w: name[0] == "a" and max(h, w) <= 100,
        ),
    ],
)
def test_filters(server, crops, filters, passes):
    expected = {name for name, size in FILES.items() if passes(name, *size)}
    assert set(selected(server(crops), **filters)) == expected != set()


@pytest.mark.parametrize(
    ("sort", "key"),
    [
        ("-area", lambda name, h, w: -h * w),
        ("aspect", lambda name, h, w: round(w / h, 2)),
        ("class", lambda name, h, w: name[0]),
        ("mode", lambda name, h, w: name != "a/3.png"),
        ("padding", lambda name, h, w: round(h * w / max(h, w) ** 2, 5)),
        ("smallest", lambda name, h, w: max(h, w)),
    ],
)
def test_orders(server, crops, sort, key):
    keys = [key(name, *FILES[name]) for name in selected(server(crops), sort=sort)]
    assert (len(keys), keys) == (30, sorted(keys))


def test_objects_are_filtered_by_number_class_and_size(server):
    parks = vistx.load_annotated(ROOT / "assets/samples/detection")
    ask, targets = server(parks.root), dict(zip(parks.names, (x for _, x in parks), strict=True))

    def passing(**filters):
        return {name.partition("/")[2] for name in selected(ask, **filters)}

    most = max(len(each["boxes"]) for each in targets.values())
    assert passing(objects_min=most) == {n for n, x in targets.items() if len(x["boxes"]) == most}
    for label, name in enumerate(parks.classes):
        assert passing(of_class=name) == {n for n, x in targets.items() if label in x["labels"]}
    areas = {n: (x["boxes"][:, 2:] - x["boxes"][:, :2]).prod(1).max() for n, x in targets.items()}
    side = int(np.median([*areas.values()]) ** 0.5)
    assert passing(object_side_min=side) == {n for n, x in areas.items() if x**0.5 >= side - 0.5}


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=60), st.sampled_from([1, 0.01]))
@examples(max_examples=100)
def test_a_bar_holds_what_its_filter_passes(numbers, step):
    values = (np.array(numbers) * step).round(2)
    bars = histogram(values, step=step)
    passing = [np.count_nonzero((values >= bar.low) & (values <= bar.high)) for bar in bars]
    assert [bar.counts[0] for bar in bars] == passing
    assert sum(passing) == len(values)


def test_the_selection_reaches_the_other_tabs(server, crops):
    ask = server(crops)
    for tab in "overview", "steps", "compare", "batches", "model", "export":
        page = page_of(ask("draw", settings(tab, of_class="b", other=["x", SQUARE.to_json()])))
        assert "10 of 30 images" in page
        assert set(re.findall(r"(\w)/\d+\.png", page)) == {"b"}, tab
    assert "so all are shown" in page_of(ask("draw", settings("steps", name_part="zebra")))


def test_a_selection_stays_through_edits(server, crops):
    ask, chosen = server(crops), settings("data", SQUARE, padding_min=30)
    key = re.search(r'data-survey="(\d+)"', page := scanned(ask, chosen))[1]
    count = re.search(r"\d+ of 30", page)[0]
    edited = settings("steps", PRESETS["None"], padding_min=30, survey=key)
    assert count in page_of(ask("draw", edited))


@pytest.mark.parametrize("preset", ["Keep sizes", "ImageNet evaluation", "Small objects"])
def test_the_figures_are_those_of_describe_and_normalise_the_set(server, crops, preset):
    page = scanned(server(crops), settings("data", PRESETS[preset]))
    found = vistx.describe(crops, PRESETS[preset])
    assert re.findall(r"<td>(.*?)</td>", page) == [f"{x:.4f}" for x in found.mean + found.std]
    fixed = vistx.Pipeline.from_json(unescape(re.search('data-fix="(.*?)"', page, re.S)[1]))
    [normalize] = (step.build() for step in fixed.steps if step.title == "Normalize")
    np.testing.assert_allclose([normalize.mean, normalize.std], [found.mean, found.std], atol=1e-4)
    assert vistx.trace(fixed.build(), vistx.load_images(crops)[0]).output.is_floating_point()


def test_figures_from_a_sample_say_so(server, crops, monkeypatch):
    monkeypatch.setattr("vistx.session.data.SAMPLE_SIZE", 5)
    ask = server(crops)
    page = scanned(ask, settings("data", padding_min=0))
    assert "a sample of 5" in page
    assert "left out: 25 images" in page
    assert "Of all 30 images" in scanned(ask, settings("data", is_scanning=True))


def test_setting_normalize_keeps_the_scan(server, crops, monkeypatch):
    monkeypatch.setattr("vistx.session.data.SAMPLE_SIZE", 5)
    page = scanned(ask := server(crops), settings("data", is_scanning=True))
    fixed = vistx.Pipeline.from_json(unescape(re.search('data-fix="(.*?)"', page, re.S)[1]))
    page = page_of(ask("draw", settings("data", fixed)))
    assert "Of all 30 images" in page
    assert "Normalize has these" in page


def test_a_large_folder_opens_before_its_headers_are_read(crops, monkeypatch):
    monkeypatch.setattr("vistx.data.annotated.load.MAX_EAGER_HEADERS", 10)
    read, real = [], image_set.upright_size
    monkeypatch.setattr(image_set, "upright_size", lambda x: (read.append(x), real(x))[1])
    items = Source.of(crops, lazy_headers=True).items
    assert (len(items), read) == (30, [])
    assert items[4].size() == FILES[items.names[4]]


def test_tiles_are_not_kept(crops):
    from vistx.session.session import Resources
    from vistx.ui.answers import Answers
    from vistx.ui.workbench import Workbench
    from vistx.views import cells

    resources = Resources()
    ask, before = Answers(Workbench(Source.of(crops), resources)).as_function(), len(cells._CELLS)
    chosen = settings("data", stage="after")
    assert len(ask({"part": "tiles", "settings": chosen, "first": 20, "count": 16})["value"]) == 10
    assert len(cells._CELLS) <= before
    assert not resources.stages._datasets


@pytest.fixture
def sheet(visit, launch, tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.png": (8 + n % 40, 12) for n in range(400)}
    page = visit(launch(write_images(tmp_path / "many", files)))
    page.get_by_role("tab", name="Data").click()
    expect(page.locator(".scan")).to_contain_text("Scan all 400")
    return page


def test_the_sheet_scrolls_through_all_and_opens_one_in_steps(sheet):
    sheet.locator(".contact").evaluate("x => x.scrollTo(0, x.scrollHeight)")
    last = sheet.get_by_role("button", name="Open b/399.png in Steps")
    expect(last).to_be_in_viewport()
    assert sheet.locator(".tile").count() < 80
    sheet.get_by_role("button", name="b/399.png under 16 seeds").click()
    expect(sheet.locator("#details .cell")).to_have_count(16)
    sheet.keyboard.press("Escape")
    last.click()
    expect(sheet.locator("#steps .row.focused .name")).to_be_in_viewport()
    expect(sheet.locator("#steps .row.focused")).to_contain_text("b/399.png")
    sheet.get_by_role("tab", name="Data").click()
    expect(last).to_be_in_viewport()


def test_dragging_on_a_chart_filters_and_the_list_is_saved(sheet):
    bars = sheet.locator("[data-bars=side] > *")
    low = float(bars.nth(-4).get_attribute("data-low"))
    bars.nth(-4).drag_to(bars.last)
    expected = [n for n in range(400) if 8 + n % 40 >= low]
    expect(sheet.locator("#summary")).to_contain_text(f"{len(expected)} of 400 images")
    sheet.locator(".classes button", has_text="b").click()
    expect(sheet.locator(".tile .file").first).to_contain_text("b/")
    with sheet.expect_download() as saving:
        sheet.get_by_role("button", name="Save list").click()
    saved = vistx.load_images(saving.value.path().read_text().splitlines())
    assert saved.names == [f"{n}.png" for n in expected if n % 2]
    sheet.locator("#summary").get_by_role("button", name="Show all").click()
    expect(sheet.locator("#summary b").first).to_have_text("400 images")


def test_one_click_normalises_and_a_scan_covers_all(sheet):
    sheet.get_by_role("button", name="Scan all 400").click()
    expect(sheet.locator(".scan")).to_contain_text("Of all 400 images")
    mean = sheet.locator(".channels td").first.text_content()
    sheet.get_by_role("button", name="Put into Normalize").click()
    expect(sheet.locator(".channels")).to_contain_text("Normalize has these")
    assert json.loads(f"[{sheet.locator('[name=mean]').input_value()}]")[0] == float(mean)


@pytest.mark.parametrize("stage", ["before", "after"])
def test_other_images_or_another_reading_make_another_sheet(server, crops, stage):
    def key(ask, **changes):
        page = page_of(ask("draw", settings("data", stage=stage, **changes)))
        return re.search(r'"key": (\d+)', page)[1]

    ask = server(crops)
    assert key(ask) == key(ask) not in (key(server(crops)), key(ask, value_range=[0, 9]))
