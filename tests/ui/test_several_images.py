"""Items of several images in the workbench and in its report."""

import base64
import html
import json
import re

import pytest

pytest.importorskip("gradio")

import torch

from tests import several_images as sets
from tests.ui.actions import expect, open_tab, settle
from tests.ui.client import page_of, settings
from vistx.analysis.dataset.editing import pipelines_for
from vistx.data.items import Items
from vistx.pipelines.live import live_objects
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import Step
from vistx.views.workbench import TABS


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return sets.write_set(tmp_path_factory.mktemp("set"))


@pytest.fixture
def asking(server):
    """Gives a function that asks about a dataset under its own pipeline, and returns the value."""

    def asking(dataset):
        (pipeline,) = pipelines_for(Items(dataset), None).values()
        ask = server(dataset, live=live_objects([pipeline]))

        def value(part, tab="steps", changes={}, **arguments):  # noqa: B006
            answer = ask(part, settings(tab, pipeline, **changes), **arguments)
            assert "error" not in answer, answer
            return answer["value"]

        return value

    return asking


def openers(page, image=0):
    found = (json.loads(html.unescape(x)) for x in re.findall(r"data-open='([^']*)'", page))
    return [each for each in found if each["image"] == image]


@pytest.mark.parametrize(
    ("kind", "lineages"),
    [
        (sets.Translation, ["", '["B"]']),
        (sets.Flow, ["", "[1]", "[2]"]),
        (sets.Views, ["", *(f"[0][{view}]" for view in range(1, 10))]),
        (sets.Mosaic, ["", "[0]+1", "[0]+2", "[0]+3"]),
    ],
)
def test_every_image_is_in_each_tab_that_draws_items(root, asking, kind, lineages):
    ask = asking(kind(root))
    pages = {tab: ask("draw", tab)["view"] for tab in TABS}
    pages["report"] = base64.b64decode(ask("download", name="report.html")).decode()
    for name in ("overview", "steps", "compare", "report"):
        assert {each.get("lineage", "") for each in openers(pages[name])} == set(lineages), name
    stage = "before" if kind is sets.Mosaic else "after"
    (tile,) = ask("tiles", "data", {"stage": stage}, first=0, count=1)
    assert tile.count("<img") == min(len(lineages), 4)
    assert base64.b64decode(ask("download", name="steps.png")).startswith(b"\x89PNG")


def test_a_picture_opens_with_the_values_of_its_own_image(root, asking):
    dataset = sets.Flow(root)
    ask = asking(dataset)
    *_, flow = openers(ask("draw")["view"])
    assert "[2] flow/0000.npy" in ask("inspect", **flow)
    told = ask("pixel", **flow, row=3, column=5)
    values = json.loads(re.search(r"\[.*]", told)[0])
    assert values == pytest.approx(dataset[0][2][:, 3, 5].tolist(), rel=1e-5)


def test_many_views_keep_the_page_small_and_open_on_demand(root, asking):
    few = asking(sets.Views(root, 16, small_views=30))
    many = asking(sets.Views(root, 16, small_views=44))
    for tab in ("overview", "steps"):
        # The batches beside the grid come only once the set is measured.
        grids = [ask("draw", tab)["view"].partition("<aside")[0] for ask in (few, many)]
        assert grids[0].count("<img") == grids[1].count("<img") > 0
    assert many("item", image=0).count('class="path"') == 46


def test_the_panel_says_what_was_guessed_and_how_to_settle_it(root, asking):
    panel = html.unescape(asking(sets.Flow(root))("draw")["loaded"])
    for words in ("flow, assumed", "valid pixels", 'roles={2: "measurements"}', "--role 2=measure"):
        assert words in panel


def test_a_slider_patches_a_watched_dataset_only_if_its_rows_are_the_pipelines(root, server):
    class One(sets.Translation):
        def __getitem__(self, index):
            return self.transform(self.open(index))

    before, after = (Pipeline(steps=(Step.of("v2.Pad", padding=x),)) for x in (1, 2))
    chosen = settings("steps", after, other=["", before.to_json()])
    ((_, stage, cell),) = server(One(root))("preview", chosen, images=[0])["value"]
    assert (stage, "3×100×132" in cell) == (1, True)
    assert server(sets.Translation(root))("preview", chosen, images=[0])["value"] == []
    assert "3×100×132" in page_of(server(sets.Translation(root))("draw", chosen))


class OneBadView(sets.Views):
    """Another view is spoilt in each item."""

    def __getitem__(self, index):
        views, label = super().__getitem__(index)
        views[index] = views[index] * torch.nan
        return views, label


def test_each_item_has_its_own_view_marked(root, asking):
    ask = asking(OneBadView(root, small_views=2))
    marked = set(re.findall(r'\[data-mark="([^"]+)"]', ask("findings")))
    page = ask("draw")["view"]
    found = []
    for word in sorted(marked):
        cell = page.partition(f'data-mark="{word}"')[2].partition('class="facts"')[0]
        (opener,) = openers(cell, int(word.partition("-")[0]))
        found.append((opener["image"], opener["lineage"], opener["stage"]))
    assert found == [(0, "", 7), (1, "[0][1]", 7), (2, "[0][2]", 7), (3, "[0][3]", 7)]


def test_a_finding_leads_to_the_image_and_the_step_that_it_blames(root, launch, visit):
    page = visit(launch(sets.Translation(root, is_faulty=True)))
    open_tab(page, "Steps")
    settle(page)
    blamed = page.evaluate(
        """() => [...document.querySelectorAll("#steps [data-image='0'] [data-mark]")]
            .filter((cell) => getComputedStyle(cell).getPropertyValue("--blame"))
            .map((x) => [x.parentElement.querySelector(".path").textContent, x.dataset.stage])"""
    )
    assert blamed == [['["B"]', "4"]]

    page.click("#findings .open")
    first = page.locator("#details [data-image]").first
    expect(first.locator(".name")).to_contain_text('["B"] gt/')
    expect(first.locator(".member")).to_have_count(2)
    first.locator("[data-open]").first.click()
    expect(page.locator("#inspector .content h4")).to_contain_text('["B"] gt/')


def test_each_frame_of_a_stack_is_drawn_and_opens_with_its_own_values(root, asking):
    dataset = sets.Stacked(root)
    ask = asking(dataset)
    opened = openers(ask("draw", "overview")["view"])
    stage = max(each["stage"] for each in opened)
    frames = [x for x in opened if x["stage"] == stage and not x["is_mask"]]
    assert [each["frame"] for each in frames] == [0, 1, 2]
    assert "channels 6 to 8" in ask("inspect", **frames[2])
    said = ask("pixel", **frames[2], row=5, column=7)
    values = json.loads(re.search(r"\[.*\]", said)[0])
    assert values == pytest.approx(dataset[0][0][6:, 5, 7].tolist(), abs=1e-5)


@pytest.mark.parametrize(("kind", "total"), [(sets.Translation, "items"), (sets.Mosaic, "images")])
def test_items_of_several_images_are_counted_as_items(root, asking, kind, total):
    dataset = kind(root)
    assert f"<b>{len(dataset)} {total}</b>" in asking(dataset)("draw", "overview")["summary"]
