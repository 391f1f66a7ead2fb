import base64
import io

import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision.transforms import v2

import vistx
from tests import datasets
from tests.helpers import noise, picture


def drawn(cell):
    data = base64.b64decode(cell.pathways[0][0].uri.partition(",")[2])
    return np.asarray(PIL.Image.open(io.BytesIO(data))).astype(int)


@pytest.mark.parametrize("style", [*datasets.STYLES, lambda root: root / "photos"])
def test_any_dataset_is_drawn_under_its_files_names_and_saved(photos, style):
    sheet = vistx.show(style(photos), 3)
    assert len(sheet.tiles) == 3
    assert all(name.endswith(".png") and cell.padding is not None for name, cell in sheet.tiles)
    sheet.save(photos / "x.png")
    sheet.save(photos / "x.html")
    assert np.ptp(PIL.Image.open(photos / "x.png")) == 255
    assert (photos / "x.html").read_text().count("<img") == 3


def test_normalisation_is_undone_and_padding_is_hatched(photos):
    ((name, cell),) = (sheet := vistx.show(dataset := datasets.opencv(photos), 1)).tiles
    dataset.augmentation = type(dataset.augmentation)(dataset.augmentation.transforms[:2])
    plain = dataset[int(name[0])][0]
    assert min(np.abs(drawn(cell) - each).mean() for each in (plain, plain[:, ::-1])) < 8
    assert cell.padding == (plain == 0).all(2).mean()
    assert 'class="hatch"' in sheet._repr_html_()


def test_a_loader_shows_what_its_collate_function_does(photos):
    widths = [60, 67, 74]
    padding = [cell.padding for _, cell in vistx.show(datasets.text_lines(photos)).tiles]
    assert padding == pytest.approx([1 - width / 74 for width in widths])

    mixup = v2.MixUp(num_classes=2)
    loader = DataLoader(
        datasets.image_folder(photos), 2, collate_fn=lambda x: mixup(*default_collate(x))
    )
    sheet = vistx.show(loader)
    assert "MixUp" in sheet.title
    assert [cell.padding for _, cell in sheet.tiles] == [None, None]
    assert "default_collate fails" in vistx.show(DataLoader(datasets.detection(photos), 4)).problem


def test_batches_and_samples():
    images = [noise(3, 20, 30), noise(3, 10, 30)]
    padded = vistx.show(vistx.pad_collate([(image, 0) for image in images]))
    assert [cell.padding for _, cell in padded.tiles] == [0, 0.5]
    counts = {2: [images, (tuple(images), (0, 1)), {"pixel_values": noise(2, 3, 9, 9)}]}
    counts |= {1: [picture(9, 9), (images[0], 3), {"image": np.array(picture(9, 9))}]}
    for count, things in counts.items():
        assert [len(vistx.show(thing).tiles) for thing in things] == [count] * 3

    photo = torch.linspace(0, 1, 32).expand(3, 32, 32)
    sheet = vistx.show(v2.Normalize(datasets.MEAN, datasets.STD)(photo)[None])
    assert "ImageNet" in sheet.title
    assert np.abs(drawn(sheet.tiles[0][1])[..., 0] - photo[0].numpy() * 255).max() < 6
    assert sheet.tiles[0][1].padding is None


def test_names_stay_text_and_bad_input_is_named(tmp_path):
    picture(9, 9).save(tmp_path / "<b>$x$.png")
    sheet = vistx.show(tmp_path)
    assert "<b>$x" not in sheet._repr_html_()
    with pytest.raises(vistx.VistxError, match=r"\.png or \.html"):
        sheet.save(tmp_path / "x.pdf")
    with pytest.raises(vistx.VistxError, match="no image"):
        vistx.show({"a": 1})
