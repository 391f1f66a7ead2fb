"""Every image of an item is drawn, by `show` and by a Trace."""

import html
import re

import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision.ops import box_convert
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from torchvision.utils import flow_to_image

import vistx
from tests import several_images as sets
from vistx.views.figures.grids import sheet_figure
from vistx.views.html import decoded
from vistx.views.items.lineages import short_names
from vistx.views.measurements import colored


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return sets.write_set(tmp_path_factory.mktemp("set"))


def pixels(cell):
    return np.asarray(decoded(cell.still.uri).convert("RGB")).astype(float)


def text_of(page):
    without_tags = re.sub(r"<style>.*?</style>|<[^>]+>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(without_tags).split())


def first_item(dataset, **options):
    sheet = vistx.show(dataset, len(dataset), **options)
    return sheet.groups[0].tiles if sheet.groups else sheet.tiles[:1]


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (sets.Translation, ['["A"] edges/0000.png', '["B"] gt/0000.png']),
        (sets.SuperResolution, ['["lq"] lq/0000.png', '["gt"] gt/0000.png']),
        (sets.Flow, ["[0] gt/0000.png", "[1] gt/0001.png", "[2] flow/0000.npy"]),
        (sets.Depth, ["[0] gt/0000.png", "[1] depth/0000.png"]),
        (sets.Views, [f"[0][{view}]" for view in range(10)]),
        (sets.Triplets, ["[0] 0000.png", "[1] 0000.png", "[2] 0001.png"]),
        (sets.Frames, [f"[0][{frame}] 000{frame % 4}.png" for frame in range(6)]),
        (sets.Mosaic, ["0000.png + 0001.png + 0002.png + 0003.png"]),
        (sets.MixUp, ["0000.png + 0001.png"]),
    ],
)
def test_each_image_is_shown_under_its_path_and_its_files(root, tmp_path, kind, names):
    assert [name for name, _ in first_item(kind(root))] == names
    vistx.show(kind(root), 1).save(tmp_path / "sheet.png")
    assert np.ptp(PIL.Image.open(tmp_path / "sheet.png")) == 255


@pytest.mark.parametrize("form", ["dataset", "loader", "batch", "item"])
def test_both_images_of_a_pair_are_drawn_as_they_were_before_normalize(root, form):
    dataset = sets.Translation(root)
    things = {
        "dataset": dataset,
        "loader": DataLoader(dataset, 4),
        "batch": default_collate([dataset[0], dataset[1]]),
        "item": dataset[0],
    }
    tiles = vistx.show(things[form]).groups[0].tiles
    for (_, cell), key in zip(tiles, "AB", strict=True):
        expected = np.asarray(F.to_pil_image(dataset[0][key] / 2 + 0.5))
        assert np.abs(pixels(cell) - expected).mean() < 10


def test_a_loaders_views_are_drawn_as_its_collate_function_leaves_them(root):
    def shrink(items):
        views, labels = default_collate(items)
        return [view[..., :20, :20] for view in views], labels

    sheet = vistx.show(DataLoader(sets.Views(root, small_views=1), 2, collate_fn=shrink))
    assert [cell.shapes for _, cell in sheet.tiles] == [((3, 20, 20),)] * 6


def test_stages_that_views_share_are_drawn_once(root):
    trace = vistx.watch(sets.Views(root), 0)
    page = trace._repr_html_()
    assert page.count("<img") == 2 + 10 * 5
    assert text_of(page).count("as for [0][0] above") == 9
    assert [len(group.tiles) for group in vistx.show(trace).groups] == [7] + [5] * 9
    assert trace.outputs["[0][3]"]._repr_html_().count("<img") == 7


def test_a_transform_that_makes_views_shows_the_steps_of_each(root):
    trace = vistx.trace(sets.MultiCrop(64, 1), PIL.Image.open(root / "gt/0000.png"))
    groups = vistx.show(trace).groups
    assert [group.tiles[-5][0] for group in groups] == ["RandomResizedCrop"] * 3
    assert [group.tiles[-1][1].shapes[0] for group in groups] == [x.shape for x in trace.output]


def test_five_crops_get_a_row_each(root):
    image = PIL.Image.open(root / "gt/0000.png")
    groups = vistx.show(vistx.trace(v2.FiveCrop(40), image)).groups
    for group, crop in zip(groups, F.five_crop(image, 40), strict=True):
        assert np.abs(pixels(group.tiles[-1][1]) - np.asarray(crop)).mean() < 8


@pytest.mark.parametrize(("kind", "count"), [(sets.Mosaic, 4), (sets.MixUp, 2)])
def test_the_images_that_join_have_their_own_steps_and_files(root, kind, count):
    trace = vistx.watch(kind(root), 0)
    _, *joined = vistx.show(trace).groups
    assert len(joined) == count - 1
    for number, group in enumerate(joined, 1):
        assert f"000{number}.png joins [0]" in text_of(trace._repr_html_())
        photo = np.asarray(PIL.Image.open(root / f"gt/000{number}.png"))
        assert np.abs(pixels(group.tiles[0][1]) - photo).mean() < 8
        assert len(group.tiles) == 3


def test_a_page_does_not_grow_with_the_number_of_frames(root):
    def pictures(count):
        dataset = sets.Frames(root, 16, count)
        pages = [vistx.watch(dataset, 0)._repr_html_(), vistx.show(dataset, 1)._repr_html_()]
        assert f"{count - 14} more images" in pages[0]
        assert f"16 of {count} images" in pages[1]
        return [page.count("<img") for page in pages]

    assert pictures(40) == pictures(70)


class Pyramids(torch.utils.data.Dataset):
    """Three frames at eight sizes each, the smallest first, and then a small depth map."""

    def __init__(self, root):
        self.root = root

    def __len__(self):
        return 1

    def __getitem__(self, index):
        item = {}
        for frame in range(3):
            photo = PIL.Image.open(self.root / f"gt/000{frame}.png")
            for level in range(8):
                side = 24 + level + 8 * frame
                item["frame", frame, level] = F.to_tensor(photo.resize((side, side)))
        return item | {"depth": torch.linspace(1, 80, 400).view(1, 20, 20)}


def test_of_too_many_images_the_depth_and_the_largest_of_each_file_are_drawn(root):
    paths = [name.split("]")[0] + "]" for name, _ in first_item(Pyramids(root))]
    assert len(paths) == 16
    assert {'["depth"]', *(f"[('frame', {frame}, 7)]" for frame in range(3))} <= set(paths)
    assert vistx.show(Pyramids(root)[0]).tiles[-1][0] == '["depth"]'


@pytest.mark.parametrize("form", ["dataset", "loader", "batch"])
def test_a_table_of_boxes_is_drawn_with_its_classes(root, form):
    dataset = sets.Mosaic(root)
    loader = DataLoader(dataset, 4, collate_fn=dataset.collate)
    thing = {"dataset": dataset, "loader": loader, "batch": next(iter(loader))}[form]
    tiles = vistx.show(thing).tiles
    assert len(tiles) == 4
    for index, (_, cell) in enumerate(tiles):
        table = dataset[index][1]
        expected = box_convert(table[:, 2:] * 128, "cxcywh", "xyxy")
        np.testing.assert_allclose(cell.labels.boxes, expected, atol=1e-3)
        assert [each.key for each in cell.labels.box_classes] == table[:, 1].tolist()


def test_a_map_of_valid_flow_tints_nothing(root):
    dataset = sets.Flow(root)
    for thing in (dataset, DataLoader(dataset, 2), dataset[0], default_collate([dataset[0]])):
        sheet = vistx.show(thing, 1)
        assert [cell.labels for _, cell in sheet.tiles] == [None] * 3
        assert "direction" in sheet.tiles[2][1].note


@pytest.mark.parametrize("direction", [(1, 0), (0, 1), (-1, 0), (0, -1)])
def test_flow_has_about_the_hues_that_torchvision_gives_it(direction):
    flow = torch.tensor(direction).float().view(2, 1, 1).expand(2, 4, 4)
    ours = colored(flow.numpy()).convert("HSV").getpixel((0, 0))[0]
    theirs = F.to_pil_image(flow_to_image(flow)).convert("HSV").getpixel((0, 0))[0]
    assert abs((ours - theirs + 128) % 256 - 128) < 32


def test_depth_is_shaded_by_its_own_range_despite_outliers():
    depth = np.linspace(70, 80, 400, dtype=np.float32).reshape(1, 20, 20)
    depth[0, 10, :2] = 1e6, np.nan
    drawn = np.asarray(colored(depth)).astype(int)
    assert (np.diff(drawn[:, 5, 1]) > 0).all()
    assert drawn[10, 1].tolist() == [128] * 3


def test_a_guess_is_marked_and_its_hint_settles_it(root):
    for dataset in (sets.Depth(root), sets.Mosaic(root)):
        text = text_of(vistx.show(dataset, 1)._repr_html_())
        argument = re.search(r"\? is a guess. Settle it with roles=(\{.*?})", text)[1]
        roles = eval(argument.replace("FORMAT", "cxcywh"))
        settled = text_of(vistx.show(dataset, 1, roles=roles)._repr_html_())
        assert "declared" in settled
        assert "guess" not in settled
    assert "yellow" in first_item(sets.Depth(root), roles={1: "depth"})[1][1].note
    assert len(first_item(sets.Depth(root), roles={1: "other"})) == 1


def test_one_image_with_a_class_needs_no_word_on_roles():
    sheet = vistx.show([(torch.rand(3, 9, 9), 1)])
    assert sheet.roles is None
    assert not sheet.groups


def test_keys_stay_text():
    item = {"<i>": torch.rand(3, 20, 20), "</style><b>": torch.rand(20, 20)}
    for page in (vistx.show(item)._repr_html_(), vistx.watch([item], 0)._repr_html_()):
        assert "&lt;/style&gt;&lt;b&gt;" in page
        assert '"<i>' not in page
        assert "</style><b>" not in page


def test_files_keep_as_many_folders_as_tell_them_apart():
    assert list(short_names(["/d/a/1.png", "/d/a/2.png"]).values()) == ["1.png", "2.png"]
    files = ["/d/lq/clip/1.png", "/d/gt/clip/1.png"]
    assert list(short_names(files).values()) == ["lq/clip/1.png", "gt/clip/1.png"]


@pytest.mark.parametrize("form", ["dataset", "loader", "batch"])
def test_each_frame_of_a_stack_is_drawn(root, form):
    dataset = sets.Stacked(root)
    things = {
        "dataset": dataset,
        "loader": DataLoader(dataset, 2),
        "batch": default_collate([dataset[0], dataset[1]]),
    }
    tiles = first_item(dataset) if form == "dataset" else vistx.show(things[form]).groups[0].tiles
    assert [name.split(" of ")[0] for name, _ in tiles] == [
        "channels 0 to 2",
        "channels 3 to 5",
        "channels 6 to 8",
    ]
    for (_, cell), frame in zip(tiles, dataset[0][0].split(3), strict=True):
        assert np.abs(pixels(cell) - np.asarray(F.to_pil_image(frame))).mean() < 10


def test_a_stack_is_split_where_its_images_meet_after_further_steps(root):
    class EdgesAndPhoto(sets.Photos):
        def __getitem__(self, index):
            photo = F.to_tensor(self.open(index))
            edges = F.to_tensor(self.open(index, "edges").convert("L"))
            both = torch.cat([edges, photo])
            return F.hflip(both), 0

    names = [name.split(" of ")[0] for name, _ in first_item(EdgesAndPhoto(root))]
    assert names == ["channel 0", "channels 1 to 3"]


def test_a_long_stack_says_which_channels_are_drawn(root):
    sheet = vistx.show(sets.Stacked(root, count=12), 1)
    assert len(sheet.tiles) == 9
    assert "channels 0 to 26 shown as 9 pictures" in text_of(sheet._repr_html_())


def figure_of(sheet):
    (axes,) = sheet_figure(sheet.title, sheet.groups).axes
    return axes


def test_a_mosaic_is_titled_by_its_index_and_no_caption_is_cut(root):
    sheet = vistx.show(sets.Mosaic(root), 4)
    assert [group.title for group in sheet.groups] == [f"item {index}" for index in range(4)]
    written = " ".join(text.get_text() for text in figure_of(sheet).texts)
    assert "0000.png + 0001.png + 0002.png + 0003.png" in written
    assert "…" not in written


def test_the_views_of_an_item_stand_in_a_line_with_their_captions_right_under_them(root):
    axes = figure_of(vistx.show(sets.Views(root), 1))
    extents = [image.get_extent() for image in axes.images]
    captions = [text.get_position() for text in axes.texts if "×" in text.get_text()]
    assert len({top for *_, top in extents}) <= 2
    for (left, _, bottom, _), (x, y) in zip(extents, captions, strict=True):
        assert x == left
        assert 0 < y - bottom < 8
