"""Watched datasets in the workbench."""

import pytest

pytest.importorskip("gradio")

import PIL.Image
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests import datasets
from tests.helpers import write_images
from tests.ui.actions import choose, expect, open_tab, own_names, paste, settle, step
from tests.ui.client import page_of, settings
from vistx import Pipeline
from vistx.analysis.dataset.editing import pipelines_for
from vistx.data.items import Items
from vistx.limits import PUBLIC
from vistx.pipelines.live import live_objects
from vistx.pipelines.step import Step
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.session.source import Source
from vistx.views.script import loader_script
from vistx.views.workbench import TABS


@pytest.mark.parametrize("style", datasets.STYLES)
def test_every_tab_draws_every_style(photos, server, style):
    (pipeline,) = pipelines_for(Items(dataset := style(photos)), None).values()
    ask = server(dataset, live=live_objects([pipeline]))
    for tab in TABS:
        answer = ask("draw", settings(tab, pipeline))
        assert "error" not in answer
        assert tab not in ("steps", "overview") or "1.png" in page_of(answer)
    assert "Checked" in ask("findings", settings("steps", pipeline))["value"]


def test_a_visitors_edit_is_held_to_the_limits_inside_a_dataset(photos, server):
    ask = server(datasets.with_transform(photos, v1.ToTensor()), limits=PUBLIC)
    page = page_of(ask("draw", settings("steps", Pipeline((Step.of("v2.Resize", size=90_000),)))))
    assert "over the limit" in page
    assert str(photos) not in page


def test_the_datasets_own_steps_are_edited_and_fixed_and_the_others_are_named(
    photos, launch, visit
):
    dataset = datasets.with_albumentations(
        photos,
        *datasets.opencv(photos).augmentation.transforms[:4],
        datasets.A.Normalize(max_pixel_value=1),
        datasets.A.ToTensorV2(),
    )
    page = visit(launch(dataset))
    open_tab(page, "Steps")
    expect(page.locator("#steps .about")).to_contain_text(".augmentation")
    expect(page.locator("#steps .head")).to_contain_text("cvtColor datasets.py:")
    step(page, 2).locator(".title").click()
    step(page, 2).locator("[name=min_height]").fill("80")
    expect(page.locator("#steps [data-stage='3'] .shape").first).to_have_text("80×64×3")
    settle(page)
    page.click("#findings [data-fix]")
    expect(page.locator(".findings-list")).not_to_contain_text("normalized-twice")
    assert dataset[0][0].shape == (3, 64, 64)


def test_work_outlives_a_restart_with_other_arguments(photos, launch, visit):
    import vistx

    first = vistx.launch(photos, v1.Pad(1), block=False)
    page = visit(first.local_url)
    paste(page, "mine = v2.Compose([v2.Pad(7)])", "mine")
    choose(page, "transform")
    page.wait_for_timeout(400)
    first.close()
    launch(photos, v1.Pad(2), port=first.server_port)
    page.reload()
    expect(own_names(page)).to_have_text(["transform", "mine"])
    expect(page.locator("#notice")).to_contain_text("earlier pipelines")


@pytest.mark.parametrize(
    "steps",
    [
        [("Resize", 8, 2000), ("ToTensorV2",), ("RandomRotate90",), ("Resize", 500, 500)],
        [("Resize", 8, 4), ("Resize", 4000, 4000)],
        [("Resize", 1500, 1500), ("Normalize",), *[("HorizontalFlip",)] * 9],
    ],
)
def test_albumentations_is_held_to_the_limits_whatever_the_layout(photos, server, steps):
    def read(self, path):
        grey = datasets.cv2.imread(path, int(len(steps) > 2))
        return self.augment(image=grey)["image"]

    made = (
        Step.of(f"A.{x}", **dict(zip(["height", "width"], size, strict=False)), p=1)
        for x, *size in steps
    )
    chosen = settings("steps", Pipeline(tuple(made)))
    for images in (
        photos / "photos",
        datasets.Files(photos, read, augment=datasets.A.Compose([datasets.A.NoOp()])),
    ):
        assert "over the limit" in page_of(server(images, limits=PUBLIC)("draw", chosen))


def test_the_exported_script_of_an_albumentations_pipeline_runs(photos):
    steps = (
        Step.of("A.LongestMaxSize", max_size=32),
        Step.of("A.Normalize"),
        Step.of("A.ToTensorV2"),
    )
    session = Session(
        Source.of(photos / "photos"), Settings.of(pipeline=Pipeline(steps)), Resources()
    )
    exec(loader_script(session, is_sent=False), scope := {})
    shapes = [batch.data.shape[-2:] for batch in scope["loader"]]
    assert shapes == session.batches.analysis().plan.shapes


class Squares(torch.utils.data.Dataset):
    def __init__(self, folder, count):
        self.paths = sorted(
            write_images(folder, {f"{n:03}.png": (8, 8) for n in range(count)}).iterdir()
        )
        self.transform = v2.Compose([v2.Pad(1)])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        mask = tv_tensors.Mask(torch.eye(8, dtype=torch.uint8))
        return self.transform(PIL.Image.open(self.paths[index]), mask)


def test_the_list_and_the_name_filter_know_files_that_have_not_been_run(
    server, tmp_path, monkeypatch
):
    monkeypatch.setattr("vistx.session.data.SAMPLE_SIZE", 4)
    dataset = torch.utils.data.Subset(Squares(tmp_path, 35), range(5, 35))
    names = [path.name for path in dataset.dataset.paths[5:]]
    assert server(dataset)("listed", settings("data", Pipeline()))["value"].split() == names

    ask, chosen = server(dataset), settings("data", Pipeline(), name_part="01")
    assert "Not scanned yet, and so left out: 30 images" in page_of(ask("draw", chosen))
    while "data-later" in page_of(ask("draw", chosen)):
        ask("scan", chosen)
    assert ask("listed", chosen)["value"].split() == [name for name in names if "01" in name]


def test_check_all_follows_the_labels_of_all(server, tmp_path):
    ask = server(Squares(tmp_path, 130))
    chosen = settings("steps", Pipeline(), check="mine", is_checking=True)
    while "data-later" in ask("check_all", chosen)["value"]:
        pass
    panel = ask("findings", chosen)["value"]
    assert "in all 130 images<" in panel
    assert "labels followed in 130" in panel


def test_a_subclass_has_the_class_names_of_its_parent(server, tmp_path):
    class Named(Squares):
        classes = ("background", "diagonal")

    class Mended(Named):
        pass

    assert "diagonal" in page_of(server(Mended(tmp_path, 1))("draw", settings("steps", Pipeline())))
