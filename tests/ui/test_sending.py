"""Keeping work through a reload, and sending it as a link, a report or a figure."""

import PIL.Image
from torchvision.transforms import v2

from tests.helpers import write_images
from tests.ui.actions import expect, follow, link_of, open_folder, open_tab, shapes, step
from vistx.cli import main

NAMES = ["<img src=x onerror=alert(1)>.png", "${6*7}.png", "$x^$.png"]


def edit(page):
    open_tab(page, "Steps")
    step(page, 1).locator("[name=size]").fill("60")
    page.get_by_label("Batch size").fill("2")
    page.get_by_label("Seed", exact=True).fill("7")


def test_a_reload_keeps_the_images_the_pipeline_and_the_settings(page, folder):
    open_folder(page, folder)
    edit(page)
    step(page, 3).locator("[name=multiple]").fill("-1")
    expect(page.locator("#summary")).to_contain_text("Step 3 is left out")
    page.reload()
    expect(shapes(page, 1)).to_have_text(["3×30×60", "3×60×30", "3×33×47"])
    expect(page.locator("#steps")).to_be_visible()
    expect(page.locator("#summary")).to_contain_text("2 batches")
    expect(page.locator(".loaded")).to_contain_text("pets")
    expect(page.locator(".step.bad [name=multiple]")).to_have_value("-1")
    expect(page.get_by_label("Seed", exact=True)).to_have_value("7")


def test_a_link_carries_the_pipeline_and_not_the_images(page, visit, folder):
    open_folder(page, folder)
    edit(page)
    open_tab(page, "Export")
    expect(page.locator(".script")).to_contain_text("size=60")
    page.click("[data-link]")
    other = visit(page.input_value("[aria-label=Link]"), ready="#summary .totals")
    expect(step(other, 1).locator("[name=size]")).to_have_value("60")
    expect(other.locator("#summary")).to_contain_text("10 batches")


def test_a_reload_keeps_an_edit_made_while_a_field_is_refused(page):
    page.get_by_label("Seed", exact=True).fill("-1")
    expect(page.locator("#summary")).to_contain_text("The seed")
    page.select_option(".preset", "Letterbox")
    page.reload()
    expect(page.locator(".preset")).to_have_value("Letterbox")


def test_a_link_adds_to_what_the_receiver_has(page, visit, launch, folder):
    edit(page)
    page.get_by_label("Hatch padding").first.uncheck()
    page.get_by_label("One scale").uncheck()
    link = link_of(page)
    link["settings"] |= {"device": "none here", "pretrained": True, "model": "Theirs (yours)"}
    link["pipelines"][0]["name"] = link["current"] = "train"

    other = visit(launch(folder, {"train": v2.Pad(3)}))
    follow(other, link)
    expect(shapes(other, 1)).to_have_text(["3×30×60", "3×60×30", "3×33×47"])
    expect(other.locator("#notice")).to_contain_text("Theirs (yours)")
    expect(other.locator(".preset option[value^=own]")).to_have_text(["train", "train (2)"])
    for key in ("hatch", "one_scale", "pretrained"):
        expect(other.locator(f"[data-key={key}]").first).not_to_be_checked()
    other.click("[data-action=undo]")
    expect(other.locator(".preset")).to_have_value("own:train")
    expect(other.get_by_label("Seed", exact=True)).to_have_value("0")
    open_tab(other, "Steps")
    expect(shapes(other, 1)).to_have_text(["3×56×106", "3×406×206", "3×39×53"])


def test_a_bad_link_is_refused_and_changes_nothing(page):
    def holding(pipeline):
        return {"pipelines": [{"name": "x", "pipeline": pipeline}], "current": "x"}

    link = link_of(page)
    for changes, cause in [
        (holding({"version": 1, "steps": [{"transform": "os.system"}]}), "os.system"),
        (holding({"version": 3}), "format version 3"),
        ({"version": 3}, "newer vistx"),
        ({"pipelines": "["}, "incomplete"),
    ]:
        follow(page, link | changes)
        expect(page.locator("#notice")).to_contain_text(cause)
        expect(page.locator(".preset")).to_have_value("Keep sizes")
        page.wait_for_function("!location.hash")
    expect(page.locator("[data-action=undo]")).to_be_disabled()


def assert_stands_alone(visit, report):
    page = visit(report.as_uri(), ready="h1")
    for title in ("Findings", "masks", "Steps", "Batches", "Model", "Code"):
        expect(page.locator("h2", has_text=title)).to_have_count(1)
    expect(page.locator("script, [data-later], img:not([src^='data:'])")).to_have_count(0)
    assert sorted(page.locator(".steps .name span").all_text_contents()) == sorted(NAMES)
    return page


def test_the_export_tab_saves_a_report_and_figures(page, visit, tmp_path):
    open_folder(page, write_images(tmp_path / "odd", dict.fromkeys(NAMES, (30, 50))))
    open_tab(page, "Export")
    expect(page.locator(".script")).to_contain_text("odd")
    for name in ("report.html", "steps.png", "batches.png"):
        with page.expect_download() as download:
            page.click(f"[data-download='{name}']")
        download.value.save_as(tmp_path / name)
    assert_stands_alone(visit, tmp_path / "report.html")
    for name in ("steps.png", "batches.png"):
        assert len(PIL.Image.open(tmp_path / name).convert("L").getcolors()) > 100


def test_the_report_command(visit, tmp_path):
    folder = write_images(tmp_path / "odd", dict.fromkeys(NAMES, (30, 50)))
    (tmp_path / "train.py").write_text("train = Compose([CenterCrop(40)])")
    options = ["--transform", str(tmp_path / "train.py"), "-o", str(tmp_path / "out.html")]
    assert main(["report", str(folder), *options, "--workers", "0"]) == 0
    page = assert_stands_alone(visit, tmp_path / "out.html")
    expect(page.locator(".finding")).to_contain_text("silent-pad")
    assert str(tmp_path) not in page.content()
