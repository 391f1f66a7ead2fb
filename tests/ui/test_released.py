"""Links, files and the browser's stored state, as the first two releases wrote them."""

import json
from pathlib import Path

import pytest

import vistx
from tests.ui.actions import choose, expect, open_tab, own_names, shapes, step
from vistx.data.bundled import SAMPLE_SETS

RELEASED = Path(__file__).parents[1] / "released"
STORED = json.loads((RELEASED / "storage.json").read_text())
STORED_2 = json.loads((RELEASED / "storage_2.json").read_text())


def reload_with(page, stored):
    """Put in as the next page loads, since this one stores its own state as it goes."""
    page.add_init_script(
        f"sessionStorage.clear(); Object.assign(sessionStorage, {json.dumps(stored)})"
    )
    page.reload()


def assert_has_the_work(page):
    expect(page.locator(".preset")).to_have_value("own:train")
    expect(step(page, 1).locator("[name=size]")).to_have_value("40")
    expect(page.locator(".step.own .source")).to_have_text("Mine('<b>')")
    expect(page.locator(".step.own .enabled")).not_to_be_checked()
    expect(page.locator(".loaded")).to_contain_text("Small objects (generated): 12 images")
    fields = {"Seed": "7", "Batch size": "3", "Max megapixels": "0.5", "Multiple of": "8"}
    for label, value in (fields | {"Strategy": "area"}).items():
        expect(page.get_by_label(label, exact=True)).to_have_value(value)
    expect(page.get_by_label("Shuffle")).to_be_checked()


def assert_has_the_rest(page):
    open_tab(page, "Compare")
    expect(page.locator("#compare .head > div").last).to_contain_text("Pinned")
    expect(page.locator("#compare .shape").nth(2)).to_have_text("3×52×52")
    open_tab(page, "Batches")
    expect(page.locator("#find input")).to_have_value("round/2")
    expect(page.get_by_label("sequential")).not_to_be_checked()
    open_tab(page, "Model")
    expect(page.locator("#model .about")).to_contain_text("UNet")
    page.select_option(".preset", label="val")
    expect(step(page, 1).locator("[name=size]")).to_have_value("56")


@pytest.mark.parametrize("name", ["link.txt", "link_2.txt"])
def test_a_link(visit, address, name):
    page = visit(address + (RELEASED / name).read_text().strip(), ready="#summary .totals")
    assert_has_the_work(page)
    assert_has_the_rest(page)


def test_the_stored_state(page):
    reload_with(page, STORED["samples"])
    assert_has_the_work(page)
    expect(page.locator(".inner-list [name=padding]")).to_have_value("wide")
    expect(shapes(page, 1)).to_have_text(["3×40×40"] * 4)  # the second page
    expect(page.get_by_label("Hatch padding").first).not_to_be_checked()
    assert_has_the_rest(page)


def test_the_stored_state_of_the_second_release(page):
    page.evaluate(
        "(old) => addEventListener('pagehide', () => Object.assign(sessionStorage, old))",
        STORED_2["samples"],
    )
    page.reload()
    assert_has_the_work(page)
    expect(shapes(page, 1)).to_have_text(["3×40×40"] * 4)
    expect(page.get_by_label("Hatch padding").first).not_to_be_checked()
    assert_has_the_rest(page)
    page.reload()  # which does not open it again
    expect(page.locator(".preset")).to_have_value("own:val")
    expect(own_names(page)).to_have_text(["Letterbox (edited)", "train", "val", "Pinned"])
    choose(page, "Letterbox (edited)")
    expect(step(page, 1).locator("[name=size]")).to_have_value("72")


def test_a_pipeline_file_of_the_second_release():
    text = (RELEASED / "pipeline_2.json").read_text()
    assert json.loads(vistx.Pipeline.from_json(text).to_json()) == json.loads(text)


@pytest.mark.parametrize("stored", [STORED, STORED_2], ids=["first", "second"])
def test_the_stored_state_of_a_workbench_started_on_a_script(visit, launch, stored):
    pipelines = vistx.parse_python((RELEASED / "script.txt").read_text())
    page = visit(launch(SAMPLE_SETS["Small objects (generated)"], pipelines, "UNet"))
    reload_with(page, stored["script"])
    expect(step(page, 1).locator(".title")).to_contain_text("Letterbox")
    expect(step(page, 1).locator("[name=size]")).to_have_value("64")
    expect(page.locator(".preset option", has_text="train")).to_have_count(1)
