"""The page has one store: it draws that alone, whatever the order of answers, and loses nothing."""

import json
import random

import pytest

from tests.helpers import write_images
from tests.ui.actions import (
    choose,
    delay,
    expect,
    follow,
    link_of,
    open_folder,
    open_tab,
    own_names,
    paste,
    settle,
    shapes,
    step,
)
from vistx.pipelines.presets import PRESETS

PAIR = """
train_tf = T.Compose([T.Resize((40, 40)), T.ToTensor(), T.Normalize(0.5, 0.5)])
val_tf = T.Compose([T.Resize((56, 56)), T.ToTensor()])
"""
SIZES = {"train_tf": "3×40×40", "val_tf": "3×56×56"}


@pytest.fixture
def page(visit, launch, tmp_path):
    """On three pages of small images, so that answers are quick."""
    sizes = {f"{n}.png": (20 + n, 50 - n) for n in range(20)}
    return visit(launch(write_images(tmp_path / "small", sizes)))


def undo(page):
    page.click("[data-action=undo]")


def stored(page):
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    return page.evaluate("({...sessionStorage})")


def seen(page):
    """All that a visitor could read, or see in a picture or a control."""
    page.evaluate("document.activeElement.blur()")  # a field has a hint while it is typed in
    settle(page)
    return page.evaluate(
        """() => ({
            text: document.querySelector("#page").innerText.split("\\n"),
            controls: [...document.querySelectorAll("#page :is(input, select, button, img)")]
                .filter((each) => each.checkVisibility())
                .map((each) => [each.value, each.checked, each.disabled, each.src]),
        })"""
    )


def test_switching_pipelines_with_answers_out_of_order_mixes_nothing_up(page):
    paste(page, PAIR, "train_tf")
    open_tab(page, "Compare")
    for first, last in [("val_tf", "train_tf"), ("train_tf", "val_tf")] * 2:
        settle(page)
        delay(page, 600, 300, 0)
        for name in (first, "Letterbox", last):
            choose(page, name)
        settle(page)
        assert page.locator("#compare .head > div").all_inner_texts()[1:] == [last, first]
        assert page.locator("#compare .shape").all_inner_texts()[1:3] == [SIZES[last], SIZES[first]]
        expect(page.locator(".findings-list")).to_contain_text("train-val-mismatch")
    page.reload()
    for name, size in SIZES.items():
        choose(page, name)
        expect(page.locator("#compare .shape").nth(1)).to_have_text(size)


def test_a_late_file_or_folder_does_not_overrule_a_later_choice(page, folder, tmp_path):
    (tmp_path / "mine.json").write_text(PRESETS["Letterbox"].to_json().replace("320", "48"))
    settle(page)
    delay(page, 700, 700)
    page.set_input_files(".file-picker", tmp_path / "mine.json")
    page.fill("[name=path]", str(folder))
    page.press("[name=path]", "Enter")
    page.wait_for_function("!network.delays.length")
    choose(page, "None")
    page.select_option("[aria-label=Samples]", label="Small objects (generated)")
    settle(page)
    expect(own_names(page)).to_have_text(["mine"])
    expect(page.locator(".preset")).to_have_value("None")
    expect(page.locator(".loaded")).to_contain_text("Small objects")


def actions_of(page, rng):
    def some_step(selector):
        if count := (found := page.locator(f".step-list > .step > .step-head {selector}")).count():
            found.nth(rng.randrange(count)).click()

    def type_in():
        if count := (fields := page.locator(".step-list [type=text]:visible")).count():
            fields.nth(rng.randrange(count)).fill(rng.choice(["3", "24", "wide"]))

    def press(selector):
        page.evaluate("(selector) => document.querySelector(selector)?.click()", selector)

    def reload():
        page.reload()
        page.wait_for_selector("#summary .totals")

    def any_option(selector):
        options = page.locator(f"{selector} option:enabled")
        values = options.evaluate_all("(all) => all.map((option) => option.value)")
        page.select_option(selector, rng.choice(values))

    return [
        lambda: any_option(".preset"),
        lambda: any_option("[data-key=strategy]"),
        lambda: page.select_option(".add", rng.choice(["v2.Pad", "v2.RandomRotation"])),
        lambda: some_step(rng.choice([".enabled", "[data-action=up]", "[data-action=remove]"])),
        lambda: some_step(".title"),
        type_in,
        lambda: paste(page, PAIR, rng.choice(list(SIZES))),
        lambda: open_tab(page, rng.choice(["Overview", "Steps", "Compare", "Export"])),
        lambda: page.get_by_label(rng.choice(["Seed", "Batch size"]), exact=True).fill("3"),
        lambda: press("#summary [data-turn='1']"),
        lambda: press("[data-action=pin]"),
        lambda: press("#findings [data-fix]"),
        lambda: press("[data-action=undo]"),
        lambda: press("[data-action=undo]"),
        lambda: press("[data-action=redo]"),
        reload,
    ]


@pytest.mark.parametrize("seed", range(3))
def test_after_a_random_walk_the_page_equals_a_fresh_one_with_its_store(page, visit, seed):
    rng, start = random.Random(seed), seen(page)
    actions = actions_of(page, rng)
    for action in rng.choices(actions, k=40):
        delay(page, *rng.choices([0, 0, 100, 400], k=3))
        action()
    delay(page)
    walked = seen(page)
    assert walked != start
    fresh = visit(page.url)
    fresh.add_init_script(f"Object.assign(sessionStorage, {json.dumps(stored(page))})")
    fresh.reload()
    fresh.wait_for_selector("#summary .totals")
    assert seen(fresh) == walked

    while page.is_enabled("[data-action=undo]"):
        undo(page)
    expect(page.locator(".preset")).to_have_value("Keep sizes")
    expect(own_names(page)).to_have_count(0)


def test_one_action_is_one_request_and_one_step_to_undo(page):
    paste(page, PAIR, "train_tf")
    for action in (
        lambda: choose(page, "val_tf"),
        lambda: page.select_option("[aria-label=Samples]", label="Clip (generated)"),
        lambda: page.click("[data-action=reroll]"),
        lambda: step(page, 1).locator("[data-action=down]").click(),
        lambda: page.select_option(".add", "v2.Pad"),
    ):
        before = seen(page)["text"]
        page.evaluate("network.parts = []")
        action()
        settle(page)
        assert page.evaluate("network.parts").count("draw") == 1
        undo(page)
        assert seen(page)["text"] == before


def test_no_action_discards_a_pipeline_and_history_survives_a_reload(page):
    step(page, 1).locator("[name=size]").fill("30")
    choose(page, "Letterbox")
    paste(page, PAIR, "val_tf")
    link = link_of(page)
    link["pipelines"] = [{"name": "val_tf", "pipeline": {"version": 1, "steps": []}}]
    follow(page, link)
    names = ["Keep sizes (edited)", "train_tf", "val_tf", "val_tf (2)"]
    expect(own_names(page)).to_have_text(names)

    for current, count in [("own:val_tf", 3), ("Letterbox", 1), (f"own:{names[0]}", 1)]:
        page.reload()
        undo(page)
        expect(page.locator(".preset")).to_have_value(current)
        expect(own_names(page)).to_have_text(names[:count])
    expect(step(page, 1).locator("[name=size]")).to_have_value("30")
    page.reload()
    for _ in range(3):
        page.click("[data-action=redo]")
    expect(own_names(page)).to_have_text(names)


def test_a_fix_keeps_a_bad_step_and_a_double_click_applies_it_once(page):
    paste(page, "t = T.Compose([T.Pad(1), T.CenterCrop(64)])", "t")
    step(page, 1).locator("[name=padding]").fill("wide")
    settle(page)
    page.locator("#findings li", has_text="silent-pad").locator("[data-fix]").dblclick(delay=150)
    settle(page)
    titles = page.locator(".step-list .title span")
    expect(titles).to_have_text(["Pad", "PadToSize", "CenterCrop"])
    expect(page.locator(".step.bad [name=padding]")).to_have_value("wide")
    expect(own_names(page)).to_have_text(["t", "Before the fix"])
    choose(page, "Before the fix")
    expect(titles).to_have_text(["Pad", "CenterCrop"])


def test_an_edit_to_a_pin_is_made_to_a_copy(page):
    open_tab(page, "Compare")
    page.click("[data-action=pin]")
    choose(page, "Pinned")
    step(page, 1).locator("[name=size]").fill("30")
    expect(page.locator(".preset")).to_have_value("own:Pinned (edited)")
    choose(page, "Pinned")
    expect(step(page, 1).locator("[name=size]")).to_have_value("320")


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda route: route.abort(), "cannot be reached"),
        (lambda route: route.fulfill(status=401, json={}), "login has ended"),
        (
            lambda route: route.fulfill(status=500 if route.request.post_data else 200, json={}),
            "did not answer",
        ),
    ],
)
def test_a_failed_request_says_what_happened_and_leaves_the_page_usable(page, fail, message):
    open_tab(page, "Steps")
    settle(page)
    page.route("**/gradio_api/**", fail)
    step(page, 1).locator("[name=size]").fill("10")
    expect(page.locator(".problem")).to_contain_text(message)
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    page.unroute("**/gradio_api/**")
    page.click("[data-action=retry]")
    expect(shapes(page, 1).first).to_have_text("3×4×10")
    expect(page.locator(".problem")).to_be_hidden()


def test_images_that_are_no_longer_open_are_said_to_be(page, folder):
    open_folder(page, folder)
    text = stored(page)[key := json.loads(stored(page)["vistx:last"])]
    text = text.replace(json.loads(text)["now"]["images"], "gone")
    page.add_init_script(f"Object.assign(sessionStorage, {json.dumps({key: text})})")
    page.reload()
    expect(page.locator(".closed")).to_contain_text("no longer open")
    expect(page.locator("#summary")).to_contain_text("20 images")


def test_no_click_is_lost(page):
    step(page, 2).locator("[name=shear]").fill("4")
    box = step(page, 3).locator(".enabled").bounding_box()
    page.mouse.click(box["x"] + 5, box["y"] + 5, delay=200)
    expect(step(page, 3).locator(".enabled")).not_to_be_checked()

    settle(page)
    delay(page, 500, 50)
    page.get_by_label("Next page").first.click(click_count=2, delay=40)
    expect(page.locator("#overview .row .file").first).to_have_text("16.png")


def test_a_saved_file_keeps_the_seed(page, tmp_path):
    seed = page.get_by_label("Seed", exact=True)
    seed.fill("41")
    with page.expect_download() as download:
        page.click("[data-action=save]")
    download.value.save_as(tmp_path / "mine.json")
    seed.fill("5")
    page.set_input_files(".file-picker", tmp_path / "mine.json")
    expect(seed).to_have_value("41")


def test_a_script_keeps_its_own_values_through_a_reload(page):
    script = 'p.add_argument("--size", default={})\nt = T.Compose([T.Resize(args.size), {}])'
    page.click("[data-action=paste]")
    page.fill("#paste textarea", first := script.format(32, "T.Pad(cfg.pad)"))
    page.fill("#paste [name='args.size']", "24")
    page.click("[data-use=t]:enabled")

    page.click("[data-action=paste]")
    page.fill("#paste textarea", script.format(48, "T.Pad(1)"))
    expect(page.locator("#paste [name='args.size']")).to_have_value("48")
    page.click("#paste [data-close]")

    page.reload()
    page.click("[data-action=fillIn]:visible")
    expect(page.locator("#paste textarea")).to_have_value(first)
    expect(page.locator("#paste [name='args.size']")).to_have_value("24")
    page.fill("#paste [name='cfg.pad']", "2")
    page.click("[data-use=t]:enabled")
    expect(step(page, 2).locator("[name=padding]")).to_have_value("2")
    expect(own_names(page)).to_have_text(["t"])


def test_a_choice_changes_no_more_than_it_must(visit, address):
    page = visit(address)
    for samples, preset in [("Clip (generated)", "SlowFast clip"), ("Mixed sizes", "Keep sizes")]:
        page.select_option("[aria-label=Samples]", label=samples)
        expect(page.locator(".preset")).to_have_value(preset)
    choose(page, "Small objects")
    open_tab(page, "Compare")
    expect(page.locator(".other")).to_have_value("Small objects (validation)")
    page.get_by_label("Next page").first.click()
    page.select_option(".other", "Letterbox")
    expect(page.locator("#compare .head")).to_contain_text("Letterbox")
    expect(page.locator("#compare [data-image]").first).to_have_attribute("data-image", "8")


def test_each_finding_opens_its_own_files_and_a_mended_file_is_checked_again(page, tmp_path):
    folder = write_images(tmp_path / "bad", dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], (90, 90)))
    whole = (folder / "a.jpg").read_bytes()
    contents = {"b": whole[:3000], "c": whole[:3000], "empty": b""} | dict.fromkeys("xyz", b"<p>")
    for name, content in contents.items():
        (folder / f"{name}.jpg").write_bytes(content)
    open_folder(page, folder)
    page.click("[data-action=check]")
    errors = page.locator(".findings-list .error .open")
    expect(errors.locator("small")).to_have_text(["2 images", "1 image", "3 images"])
    for place, (reason, name) in enumerate(
        [("truncated", "b.jpg"), ("is empty", "empty.jpg"), ("not an image", "x.jpg")]
    ):
        errors.nth(place).click()
        expect(page.locator("#details .finding")).to_contain_text(reason)
        expect(page.locator("#details .finding")).to_contain_text(name)
        page.click("#details .tools [data-close]")

    for name in contents:
        (folder / f"{name}.jpg").write_bytes(whole)
    page.get_by_role("button", name="Check all again").click()
    expect(page.locator(".findings-head")).to_contain_text("in all 7")
    expect(errors).to_have_count(0)
