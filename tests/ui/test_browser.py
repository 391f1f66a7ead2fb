"""The workbench as a visitor uses it."""

import json

import PIL.Image
from torch import nn

import vistx
from tests.helpers import write_images
from tests.ui.actions import expect, open_folder, open_tab, shapes, step
from vistx.data.bundled import SQUARES


def test_load_a_folder_edit_a_step_and_read_the_shapes(page, folder):
    open_folder(page, folder)
    open_tab(page, "Steps")
    expect(shapes(page, 0)).to_have_text(["3×50×100", "3×400×200", "3×33×47"])
    expect(shapes(page, 3)).to_have_text(["3×56×104", "3×320×160", "3×40×48"])

    step(page, 1).locator("[name=size]").fill("60")
    expect(shapes(page, 1)).to_have_text(["3×30×60", "3×60×30", "3×33×47"])
    expect(shapes(page, 3)).to_have_text(["3×32×64", "3×64×32", "3×40×48"])

    open_tab(page, "Overview")
    outputs = page.locator("#overview .row .cell:last-child .shape")
    expect(outputs).to_have_text(["1×25×57", "1×57×25", "1×33×41"])
    expect(page.locator("#overview .batch .shape")).to_have_text(["3×3×64×64"])


def test_it_opens_on_an_overview_that_fits_the_window(page):
    expect(page.locator("#summary")).to_contain_text("20 images")
    expect(page.locator("#overview [data-later]")).to_have_count(0)
    for part in (".row:last-child .facts", ".batch"):
        expect(page.locator(f"#overview {part}").last).to_be_in_viewport(ratio=1)


def test_a_bad_value_marks_its_step_and_keeps_the_rest(page, folder):
    open_folder(page, folder)
    open_tab(page, "Steps")
    size = step(page, 1).locator("[name=size]")
    size.fill("-5")
    expect(page.locator(".step.bad .error")).to_contain_text("-5")
    expect(shapes(page, 2)).to_have_text(["3×56×104", "3×400×200", "3×40×48"])
    size.fill("200")
    expect(page.locator(".step.bad")).to_have_count(0)
    expect(shapes(page, 3)).to_have_text(["3×56×104", "3×200×104", "3×40×48"])


def test_steps_are_added_moved_disabled_removed_and_restored(page):
    open_tab(page, "Steps")
    heads = page.locator("#steps .head > div")
    page.select_option(".add", "vistx.Invert")
    expect(heads.last).to_have_text("4 Invert")
    step(page, 4).locator("[data-action=up]").click()
    step(page, 2).locator(".enabled").uncheck()
    expect(heads).to_contain_text(["Input", "1 ResizeToFit", "3 Invert", "4 PadToMultiple"])
    step(page, 1).locator("[data-action=remove]").click()
    expect(heads).to_contain_text(["Input", "2 Invert", "3 PadToMultiple"])
    page.click("[data-action=undo]")
    expect(heads).to_contain_text(["Input", "1 ResizeToFit", "3 Invert", "4 PadToMultiple"])


def test_a_step_that_fails_on_one_image_leaves_the_others_working(page, folder):
    open_folder(page, folder)
    open_tab(page, "Steps")
    page.select_option(".preset", "None")
    page.select_option(".add", "v2.RandomCrop")
    step(page, 1).locator("[name=size]").fill("40")
    expect(shapes(page, 1)).to_have_text(["3×40×40", "3×40×40"])
    expect(page.locator("#steps [data-image='2'] .error")).to_contain_text("crop size")
    expect(page.locator("#summary")).to_contain_text("fails on 1 image")


def test_a_saved_pipeline_loads_again_and_a_bad_file_loses_nothing(page, tmp_path):
    page.select_option(".preset", "Small objects")
    with page.expect_download() as download:
        page.click("[data-action=save]")
    download.value.save_as(saved := tmp_path / "saved.json")
    assert len(vistx.Pipeline.from_json(saved.read_text()).steps) == 8

    page.select_option(".preset", "None")
    page.set_input_files(".file-picker", saved)
    expect(page.locator(".preset")).to_have_value("Small objects")

    (newer := tmp_path / "newer.json").write_text(json.dumps({"version": 3, "steps": []}))
    page.set_input_files(".file-picker", newer)
    expect(page.locator("#editor .message")).to_contain_text("format version 3")
    expect(page.locator(".preset")).to_have_value("Small objects")


def test_an_uploaded_folder_keeps_its_labels_and_lists_what_cannot_be_read(page, folder):
    (folder / "cats" / "empty.jpg").touch()
    page.set_input_files("[name=folder]", folder)
    expect(page.locator(".loaded")).to_contain_text("pets: 3 images, 2 labels")
    expect(page.locator(".skipped")).to_contain_text("cats/empty.jpg: the file is empty")
    expect(page.locator("#overview .row .file")).to_have_text(
        ["cats/2.png", "cats/10.png", "dogs/1.png"]
    )


def test_file_names_stay_text_in_every_tab(page, tmp_path):
    names = ["${6*7}.png", "<img src=x onerror=throw(1)>.png", "{{ 6*7 }} '\".png"]
    open_folder(page, write_images(tmp_path / "${6*7}<b>", dict.fromkeys(names, (20, 30))))
    for tab in ("Overview", "Steps", "Batches", "Model"):
        open_tab(page, tab)
        for name in names:
            expect(page.locator(f"#{tab.lower()}")).to_contain_text(name)
    open_tab(page, "Export")
    expect(page.locator(".script")).to_contain_text("${6*7}<b>")


def test_a_cell_opens_with_the_value_under_the_pointer(page, tmp_path):
    PIL.Image.new("RGB", (30, 20), (10, 20, 30)).save(tmp_path / "plain.png")
    open_folder(page, tmp_path)
    page.select_option(".preset", "None")
    page.select_option(".add", "v2.Pad")
    open_tab(page, "Steps")
    expect(shapes(page, 1)).to_have_text(["3×52×62"])
    page.click("#steps [data-stage='1'] [data-open]")
    picture, value = page.locator("dialog .picture"), page.locator("dialog .value")
    picture.hover()
    expect(value).to_contain_text("[10, 20, 30] real")
    picture.hover(position={"x": 2, "y": 2})
    expect(value).to_contain_text("[0, 0, 0] padding")


def test_the_model_tab_gives_the_shapes_and_maps_of_the_four_squares(page):
    page.select_option("[aria-label=Samples]", label=SQUARES)
    open_tab(page, "Model")
    outputs = page.locator("#model tbody td:nth-last-child(2)")
    expect(outputs).to_have_text([f"1×{side}×{side}" for side in (248, 313, 313, 113)])
    expect(page.locator("#model .leaks img")).to_have_count(4 * 6)
    expect(page.locator("#model .change .wrong")).to_have_count(2)
    expect(page.locator("#model .verdict")).to_contain_text("at deconv. With vistx.exact, none")
    expect(page.locator("#model .times tr")).to_have_count(3)
    page.click("[data-ask]")
    expect(page.locator("#model .gradients p")).to_contain_text(["padded: off by", "exact: agrees"])


def test_the_batches_tab_draws_charts_and_finds_a_file(page):
    open_tab(page, "Batches")
    expect(page.locator("#batches .comparison tbody tr")).to_have_count(6)
    expect(page.locator("#batches img.chart")).to_have_count(2)
    page.fill("#find input", "horse")
    expect(page.locator("#batches .found")).to_contain_text("05_horse.png is in batch #")
    expect(page.locator("#batches .batch")).to_have_count(4)


def test_a_clip_is_drawn_with_its_axes_and_pathways(page):
    page.select_option(".preset", "SlowFast clip")
    open_tab(page, "Steps")
    last = page.locator("#steps [data-stage='7']")
    expect(last.locator(".shape")).to_have_text("3×4×64×64 + 3×16×64×64")
    expect(last.locator(".axes")).to_have_text("C×T×H×W")
    expect(last.locator(".pathway")).to_have_text(["slow", "fast"])


def test_twelve_bit_data_gets_the_offer_of_its_range(page, tmp_path):
    image = PIL.Image.new("I;16", (30, 20))
    image.putpixel((0, 0), 4095)
    image.save(tmp_path / "deep.png")
    open_folder(page, tmp_path)
    values = page.locator("#steps [data-stage='0'] .range")
    open_tab(page, "Steps")
    expect(values).to_have_text(["0 to 16"])
    page.get_by_role("button", name="Use the range found, 0 to 4095").click()
    expect(values).to_have_text(["0 to 255"])


def test_launch_shows_the_users_own_model(visit, launch, folder):
    model = nn.Sequential(nn.Conv2d(3, 5, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    page = visit(launch(folder, model=model))
    expect(page.locator("#overview .row .cell:last-child").first).to_contain_text("class ")
    open_tab(page, "Model")
    expect(page.locator("#model .verdict")).to_contain_text("real values at 1.")
    page.get_by_role("combobox", name="Model").select_option("UNet")
    expect(page.locator("#model .about")).to_contain_text("multiples of 8")
    assert model.training


def test_the_keyboard_adds_one_step_and_keeps_its_place(page):
    page.focus(".add")
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
        page.wait_for_timeout(200)
    expect(page.locator(".step-list .step")).to_have_count(4)
    step(page, 1).get_by_label("Remove").press("Enter")
    expect(step(page, 1).locator(".title")).to_be_focused()
