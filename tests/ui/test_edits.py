"""The buttons that edit a pipeline, held against what the edited Dataset really returns."""

import json
import re
from html import unescape

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.helpers import ROOT
from tests.ui.actions import choose, expect, own_names, paste, step
from tests.ui.client import page_of, settings
from vistx import Pipeline
from vistx.analysis.dataset.editing import pipelines_for
from vistx.data.bundled import SAMPLE_SETS
from vistx.data.items import Items
from vistx.pipelines.live import live_objects
from vistx.pipelines.presets import PRESETS

PARKS = ROOT / "assets/samples/segmentation"
CROP = [v2.Resize(48), v2.CenterCrop(48)]
FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
HALF = v2.Normalize([0.5], [0.5])


class Parks(torch.utils.data.Dataset):
    def __init__(self, steps, make):
        self.paths = sorted(PARKS.glob("images/*.jpg"))[:3]
        self.transform = v2.Compose(steps)
        self.make = make

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        image = PIL.Image.open(path)
        mask = PIL.Image.open(PARKS / "masks" / f"{path.stem}.png")
        return self.make(self.transform, image, mask)


def together(transform, image, mask):
    return transform(image, tv_tensors.Mask(np.array(mask)))


def two_views(transform, image, mask):
    return transform(image), transform(image)


def divides(transform, image, mask):
    image, mask = together(transform, image, mask)
    return v2.functional.to_image(image) / 255, mask


def rescales(transform, image, mask):
    return transform(image) * 2 - 1


def converts(transform, image, mask):
    return torch.from_numpy(np.array(transform(image))).permute(2, 0, 1).float()


def apart(transform, image, mask):
    return transform(image), torch.as_tensor(np.asarray(transform(mask)).copy()).long()


def data_tab(ask, chosen):
    while "data-later" in (page := page_of(ask("draw", chosen))):
        ask("scan", chosen)
    return unescape(page)


def on_dataset(server, dataset):
    (pipeline,) = pipelines_for(Items(dataset), None).values()
    return data_tab(server(dataset, live_objects([pipeline])), settings("data", pipeline))


def offered(page):
    return Pipeline.from_json(re.search(r'data-fix="(.*?)" data-twins', page, re.DOTALL)[1])


@pytest.mark.parametrize(
    ("steps", "make"), [(CROP, together), ([*CROP, *FLOAT, HALF], together), (CROP, two_views)]
)
def test_put_into_normalize_normalises_the_dataset_and_keeps_its_labels(server, steps, make):
    dataset = Parks(steps, make)
    before = list(dataset)
    dataset.transform = offered(on_dataset(server, dataset)).build()
    pixels = torch.cat([image.flatten(1) for image, _ in dataset], 1)
    np.testing.assert_allclose(pixels.mean(1), 0, atol=0.01)
    np.testing.assert_allclose(pixels.std(1), 1, atol=0.01)
    if make is together:
        assert all(new[1].equal(old[1]) for new, old in zip(dataset, before, strict=True))


@pytest.mark.parametrize(
    ("steps", "make", "reason"),
    [
        (CROP, divides, "would not give normalised images"),
        (CROP, converts, "is not offered"),
        ([*CROP, *FLOAT], rescales, "Your own code normalises"),
        (CROP, apart, "would change the labels"),
        ([*CROP, *FLOAT, HALF], apart, "would change the labels"),
    ],
)
def test_put_into_normalize_is_not_offered_where_it_would_spoil(server, steps, make, reason):
    page = on_dataset(server, Parks(steps, make))
    assert "data-fix" not in page
    assert reason in page
    assert "mean=[0." in page


def test_the_twins_get_the_same_figures_and_a_sample_is_named(server, monkeypatch):
    monkeypatch.setattr("vistx.session.data.SAMPLE_SIZE", 5)
    twin = PRESETS["Small objects (validation)"].to_json()
    chosen = settings("data", PRESETS["Small objects"], name="train", partner=["val", twin])
    page = data_tab(server(SAMPLE_SETS["Small objects (generated)"]), chosen)
    twins = json.loads(re.search("data-twins='(.*?)'", page)[1])
    assert Pipeline.from_json(twins["val"]).steps[-1] == offered(page).steps[-1]
    assert "Normalize has the figures of a sample of 5 of the 12 images" in page


def test_apply_fix_mends_a_preset_and_its_twin_in_one_step(page):
    page.select_option("[aria-label=Samples]", label="Small objects (generated)")
    choose(page, "Small objects")
    page.get_by_role("button", name="Apply fix in both pipelines").click()
    expect(page.locator("#summary")).to_contain_text("no warnings")
    choose(page, "Small objects (validation) (edited)")
    expect(step(page, 2).locator("[name=fill]")).to_have_value("border")
    page.click("[data-action=undo]")
    page.click("[data-action=undo]")
    expect(own_names(page)).to_have_count(0)

    script = "\n".join(f"{name} = T.Compose([T.Pad(9)])" for name in ("train", "val", "test"))
    paste(page, script, "val")
    page.get_by_role("button", name="Apply fix in 3 pipelines").click()
    for name in ("train", "test"):
        choose(page, name)
        expect(step(page, 1).locator("[name=padding_mode]")).to_have_value('"edge"')
