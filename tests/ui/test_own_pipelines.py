"""The user's own code and objects in the workbench, and their findings."""

import threading

import numpy as np
import pytest

pytest.importorskip("gradio")

import torch
from torch.utils.data import DataLoader, Subset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from tests.helpers import noise, picture, write_images
from tests.ui.actions import expect, open_folder, open_tab, shapes, step
from tests.ui.client import settings
from vistx.pipelines.live import as_pipeline, live_objects
from vistx.views.workbench import TABS

SCRIPT = """
parser.add_argument("--size", default=32)
train = T.Compose([T.RandomResizedCrop(args.size), T.RandomApply([T.Pad(2)], p=1), Mine("<b>")])
val = T.Compose([T.CenterCrop(cfg.crop)])
"""


def codes(page):
    return page.locator(".findings-list .badge code")


def test_pasted_code_is_filled_in_edited_and_compared(page, folder):
    open_folder(page, folder)
    open_tab(page, "Steps")
    page.click("[data-action=paste]")
    page.fill("#paste textarea", SCRIPT)
    expect(page.locator("#paste [name='args.size']")).to_have_value("32")
    page.fill("#paste [name='cfg.crop']", "20")
    expect(page.locator(".pasted")).not_to_contain_text("Fill in")
    page.click("[data-use=train]")
    expect(shapes(page, 3)).to_have_text(["3×36×36"] * 3)
    expect(page.locator(".not-run")).to_contain_text("Mine('<b>')")
    expect(page.locator(".not-run .line")).to_have_text("vistx.launch(images, train)")

    page.click(".inner-list .title")
    page.fill(".inner-list [name=padding]", "5")
    expect(shapes(page, 3)).to_have_text(["3×42×42"] * 3)
    page.select_option(".preset", label="val")
    open_tab(page, "Compare")
    row = page.locator("#compare [data-image='0'] .shape")
    expect(row).to_have_text(["3×50×100", "3×20×20", "3×42×42"])


def test_a_syntax_error_gives_its_line(page):
    page.click("[data-action=paste]")
    page.fill("#paste textarea", "x = 1\nt = Compose([Pad(1) Pad(2)])")
    expect(page.locator(".pasted")).to_contain_text("line 2")


def test_a_fix_is_applied_from_its_evidence_and_undone(page):
    page.select_option("[aria-label=Samples]", label="Small objects (generated)")
    page.select_option(".preset", "Small objects")
    page.locator(".findings-list .open", has_text="fill-seam").click()
    expect(page.locator("#details .head")).to_contain_text("Result with the fix")
    page.click("#details [data-fix]")
    expect(page.locator("#summary")).to_contain_text("no warnings")
    expect(step(page, 2).locator("[name=fill]")).to_have_value("border")
    page.click("[data-action=undo]")
    expect(codes(page).first).to_have_text("fill-seam")


def test_the_one_bad_file_is_found_by_checking_all(visit, launch, tmp_path):
    sizes = {f"{n}.png": (40, 40) for n in range(60)} | {"47.png": (20, 40)}
    page = visit(launch(write_images(tmp_path, sizes), v1.CenterCrop(32)))
    expect(page.locator(".findings-list")).to_contain_text("Nothing is wrong")
    page.click("[data-action=check]")
    expect(codes(page)).to_have_text(["silent-pad"])
    page.select_option("[data-key=sort]", "padding")
    expect(page.locator("#overview .row .file").first).to_have_text("47.png")
    page.select_option("[data-key=show]", index=1)
    expect(page.locator("#overview .row .file")).to_have_text(["47.png"])
    page.click(".findings-list [data-fix]")
    expect(page.locator(".findings-list")).to_contain_text("Nothing is wrong")
    expect(page.locator("#overview .row .file")).to_have_text(["47.png"])


def test_a_data_loader_brings_its_transform_and_its_batches(visit, launch, folder):
    transform = v1.Compose([v1.Pad(1), lambda image: image.resize((30, image.height // 2))])
    loader = DataLoader(Subset(ImageFolder(folder, transform), [2, 0, 1]), batch_size=2)
    page = visit(launch(loader))
    expect(page.locator("#overview .batch .shape")).to_have_text(["2×3×201×30", "1×3×26×30"])
    expect(page.locator(".findings-list .error code")).to_have_text(["step-failed", "sizes-differ"])
    open_tab(page, "Steps")
    step(page, 1).locator("[name=padding]").fill("3")
    expect(shapes(page, 2)).to_have_text(["3×19×30", "3×203×30", "3×28×30"])


def test_one_image_is_shown_under_many_seeds(page):
    open_tab(page, "Steps")
    page.get_by_text("other seeds").first.click()
    expect(page.locator(".seeds .draws")).to_have_count(16)
    assert len(set(page.locator(".seeds .draws").all_text_contents())) == 16


@pytest.mark.parametrize(
    "images",
    [[picture(20, 30), picture(30, 20).convert("P")], [noise(3, 20, 30)], [np.ones((9, 9))]],
)
@pytest.mark.parametrize(
    "transform",
    [
        None,
        np.asarray,
        v1.FiveCrop(8),
        lambda image: (image, 7),
        lambda image: torch.zeros(5),
        lambda image: torch.zeros(2, 2, 2, 9, 9),
        lambda image: torch.zeros(3, 0, 9),
        lambda image: torch.zeros(9, 9, dtype=torch.bool),
        lambda image: picture(9, 9).convert("I;16"),
    ],
)
def test_every_tab_draws_whatever_a_step_gives(server, images, transform):
    pipeline = as_pipeline(transform)
    ask = server(images, live=live_objects([pipeline]))
    for tab in TABS:
        assert ask("draw", settings(tab, pipeline))["value"]["view"]
    assert "Findings" in ask("findings", settings("steps", pipeline))["value"]


def test_the_view_is_marked_while_an_edit_is_on_its_way(visit, launch, folder):
    free = threading.Event()
    free.set()
    page = visit(launch(folder, v1.Compose([v1.Pad(1), lambda image: free.wait(60) and image])))
    expect(page.locator(".findings-list")).to_be_visible()
    free.clear()
    step(page, 1).locator("[name=padding]").fill("3")
    expect(page.locator("#overview .view")).to_have_css("opacity", "0.4")
    free.set()
    expect(page.locator("#main")).to_have_attribute("aria-busy", "false")


def test_the_list_of_samples_leads_back_to_the_owners_images(visit, launch, folder):
    page = visit(launch(folder))
    page.select_option("[aria-label=Samples]", label="Mixed sizes")
    expect(page.locator("#summary")).to_contain_text("20 images")
    page.select_option("[aria-label=Samples]", label="pets")
    expect(page.locator("#summary")).to_contain_text("3 images")
