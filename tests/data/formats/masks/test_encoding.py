"""A class has one id in all label masks of a set, however they were saved."""

import numpy as np
import PIL.Image
import pytest

from tests import labelled
from tests.data.formats.helpers import (
    COLORS,
    IDS,
    assert_names,
    ids_of,
    with_palette,
    write_mask_set,
)
from tests.labelled import SCENES, painted, write
from vistx import VistxError, load_annotated


def with_any_palette(ids):
    (image := PIL.Image.fromarray(ids)).putpalette(bytes(range(255, 0, -1)))
    return image


@pytest.mark.parametrize(
    ("pattern", "form", "factor"),
    [
        ("masks/{}.png", PIL.Image.fromarray, 1),
        ("images/{}_mask.png", with_any_palette, 1),
        ("gt/{}_GT.tif", lambda ids: PIL.Image.fromarray(ids.astype(np.uint16) * 1000), 1000),
        ("labels/{}.png", lambda ids: PIL.Image.fromarray(ids).convert("RGB"), 1),
        ("masks/{}.png", lambda ids: PIL.Image.fromarray(np.dstack([ids, ids * 9, ids * 0])), 1),
    ],
)
def test_label_masks_give_their_classes(pattern, form, factor, tmp_path):
    dataset = load_annotated(labelled.write_masks(tmp_path, pattern, form))
    assert (len(dataset), len(dataset.classes), dataset.skipped) == (3, 3 * factor + 1, [])
    for (_, target), each in zip(dataset, SCENES.values(), strict=True):
        np.testing.assert_array_equal(
            target["segmentation"], painted(*each)[1].astype(int) * factor
        )


@pytest.mark.parametrize("color", [0, 255])
def test_a_label_mask_may_be_in_the_alpha_channel(color, tmp_path):
    def form(ids):
        return PIL.Image.fromarray(np.dstack([ids * 0 + color] * 3 + [np.uint8(255) * (ids > 0)]))

    target = load_annotated(labelled.write_masks(tmp_path, form=form))[0][1]
    np.testing.assert_array_equal(target["segmentation"], 255 * (painted(*SCENES["a"])[1] > 0))


def in_color(color):
    return PIL.Image.fromarray(np.where((IDS == 1)[..., None], color, 0).astype(np.uint8))


@pytest.mark.parametrize(
    "usual", [in_color((255, 255, 255)), in_color((128, 0, 0)), in_color((255,) * 3).convert("1")]
)
def test_a_colour_that_one_file_of_many_has_is_a_class(usual, tmp_path):
    masks = [usual] * 40
    masks[37] = in_color((0, 9, 200))
    highest = [int(ids.max()) for ids in ids_of(write_mask_set(tmp_path, masks))]
    assert highest == [2] * 37 + [1, 2, 2]


def test_palettes_of_their_own_are_read_by_their_colours(tmp_path):
    ones = (IDS == 1).astype(np.uint8)
    red, blue = (with_palette(ones, [(0, 0, 0), color]) for color in [(255, 0, 0), (0, 0, 255)])
    np.testing.assert_array_equal(ids_of(write_mask_set(tmp_path, [red, blue])), [2 * ones, ones])


@pytest.mark.parametrize("foreground", [1, 255])
def test_a_binary_set_has_one_foreground_however_its_files_are_saved(foreground, tmp_path):
    ones = (IDS == 1).astype(np.uint8)
    one_bit = PIL.Image.fromarray(IDS == 1)
    masks = [one_bit] * 20 + [with_palette(ones, [(0, 0, 0), (255, 255, 255)])]
    masks[19] = PIL.Image.fromarray(ones * np.uint8(foreground))
    np.testing.assert_array_equal(ids_of(write_mask_set(tmp_path, masks)), [ones * foreground] * 21)


def test_files_of_0_and_1_beside_files_of_0_and_255_need_a_word_on_255(tmp_path):
    ones = (IDS == 1).astype(np.uint8)
    write_mask_set(tmp_path, [PIL.Image.fromarray(ones), PIL.Image.fromarray(ones * 255)])
    with pytest.raises(VistxError, match=r"masks/0\.png.*0 and 1.*masks/1\.png.*0 and 255"):
        load_annotated(tmp_path)
    write(tmp_path / "classes.txt", "background\ncrack")
    np.testing.assert_array_equal(ids_of(tmp_path), [ones, ones * 255])


@pytest.mark.parametrize(("usual", "odd"), [(255, 1), (1, 255)])
def test_an_odd_file_beyond_the_sample_is_mended_or_reported(usual, odd, tmp_path, monkeypatch):
    monkeypatch.setattr("vistx.data.formats.masks.inference._BINARY_SAMPLE", 2)
    ones = (IDS == 1).astype(np.uint8)
    write_mask_set(tmp_path, [PIL.Image.fromarray(ones * np.uint8(x)) for x in (usual, odd, usual)])
    dataset = load_annotated(tmp_path)
    assert dataset[1][1]["segmentation"].max() == 255
    assert len(list(dataset.label_problems(1))) == (usual == 1)


def test_a_class_list_does_not_name_colours(tmp_path):
    write(write_mask_set(tmp_path, [PIL.Image.fromarray(COLORS[IDS])]) / "classes.txt", "a\nb\nc")
    dataset = load_annotated(tmp_path)
    assert dataset.classes == ["0", "1", "2"]
    assert dataset.skipped[0].name == "masks/0.png"
    assert_names(dataset.skipped[0].reason, "class list", "class_dict.csv")
