"""Mistakes that show only in what a dataset returns, each with a near miss."""

import json

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms as v1
from torchvision.ops import masks_to_boxes
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

from tests import labelled
from tests.datasets import MEAN, STD, Files
from tests.helpers import noise, picture
from vistx import diagnose

COUNT = 4


def alarms(*arguments):
    return [each for each in diagnose(*arguments) if each.severity != "note"]


def codes(*arguments):
    return [each.code for each in alarms(*arguments)]


def on_images(root, make):
    return Files(root, lambda _, path: make(PIL.Image.open(path)))


WRONG_SCALES = {
    "twice": lambda x: TF.to_tensor(x) / 255,
    "twice in one statement": lambda x: np.array(x) / 255 / 255,
    "twice, then padded": lambda x: TF.pad(TF.resize(TF.to_tensor(x) / 255, [30, 30]), 2),
    "twice, and dimmed": lambda x: TF.to_tensor(x) * 0.83 / 255,
    "twice, to -1..1": lambda x: TF.to_tensor(x) / 127.5 - 1,
    "twice, and centred": lambda x: (np.array(x) / 255 / 255 - MEAN) / STD,
    "by the range of int32": lambda x: v2.ToDtype(torch.float32, True)(TF.pil_to_tensor(x).int()),
    "never, and centred": lambda x: (np.array(x) - MEAN) / STD,
    "multiplied": lambda x: np.array(x, np.float32) * 255,
}
SOUND_SCALES = {
    "once": lambda x: TF.pil_to_tensor(x) / 255,
    "kept at 0..255": lambda x: TF.to_tensor(x) * 255,
    "mean taken off": lambda x: np.array(x) - np.full(3, 120.0),
    "darkened": lambda x: TF.to_tensor(x) * 0.1,
    "a flat corner": lambda x: TF.to_tensor(x)[:, :2, :2].repeat(1, 5, 5),
    "standardised": lambda x: (np.array(x) - np.mean(x)) / np.std(x),
    "sixteen bits": lambda x: np.array(x).astype(np.uint16) * 257 / 65535,
}


@pytest.mark.parametrize("name", WRONG_SCALES)
def test_a_wrong_scale_is_named_though_no_step_follows(photos, name):
    (finding,) = alarms(None, on_images(photos, WRONG_SCALES[name]))
    assert finding.code == "value-range"
    assert finding.where.startswith("test_returned.py:")


@pytest.mark.parametrize("name", SOUND_SCALES)
def test_an_unusual_scale_is_quiet(photos, name):
    assert "value-range" not in codes(None, on_images(photos, SOUND_SCALES[name]))


def test_an_almost_black_photo_is_quiet():
    assert codes(v1.ToTensor(), [picture(20, 20).point(lambda value: value // 128)]) == []


def test_the_step_that_scales_twice_is_blamed():
    steps = [v1.ToTensor(), lambda x: x / 255, v1.Resize(20)]
    (finding,) = alarms(v1.Compose(steps), [picture(40, 40)])
    assert (finding.code, finding.positions) == ("value-range", (2,))


def test_a_collate_function_that_scales_again_is_blamed(photos):
    dataset = on_images(photos, lambda x: TF.to_tensor(x.resize((20, 20))))
    loader = DataLoader(dataset, 2, collate_fn=lambda items: default_collate(items) / 255)
    assert codes(None, loader) == ["value-range"]


def test_ready_made_images_were_scaled_twice_only_if_all_are_faint():
    images = [noise(3, 20, 20, dtype=torch.float32, seed=seed) for seed in range(4)]
    assert codes(None, [each / 255 for each in images]) == ["value-range"]
    assert codes(None, [images[0] / 255, *images]) == []


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each photo has one disc, which its label files hold in several forms."""
    root = tmp_path_factory.mktemp("discs")
    for folder in ("photos/a", "labels", "others"):
        (root / folder).mkdir(parents=True)
    for index in range(COUNT):
        x, y, radius = 30 + 9 * index, 60 - 7 * index, 10 + index
        disc = cv2.circle(np.zeros((96, 128), np.uint8), (x, y), radius, 255, -1)
        photo = np.array(picture(9, 9, index).resize((128, 96), 2)) // 2 + disc[..., None] // 2
        PIL.Image.fromarray(photo).save(root / f"photos/a/{index}.png")
        PIL.Image.fromarray(photo[::-1]).save(root / f"others/{index}.png")
        for suffix in ("png", "jpg"):
            PIL.Image.fromarray(disc).save(root / f"labels/{index}_mask.{suffix}")
        np.save(root / f"labels/{index}.npy", disc)
        box = [x - radius, y - radius, x + radius, y + radius]
        (root / f"labels/{index}.json").write_text(json.dumps([box]))
    return root


def read_mask(root, index):
    return np.array(PIL.Image.open(root / f"labels/{index}_mask.png"))


def read_json(root, index):
    return {"boxes": torch.tensor(json.loads((root / f"labels/{index}.json").read_text()))}


def boxes_of(mask):
    return {"boxes": masks_to_boxes(torch.from_numpy(mask)[None])}


TARGETS = {
    "boxes of a mask": lambda root, n: boxes_of(read_mask(root, n)),
    "boxes of an array": lambda root, n: boxes_of(np.load(root / f"labels/{n}.npy")),
    "boxes of a JSON file": read_json,
    "the area of a mask": lambda root, n: int(read_mask(root, n).sum()),
}


def paired(root, target, shift):
    def make(self, path):
        index = (self.paths.index(path) + shift) % COUNT
        return TF.to_tensor(PIL.Image.open(path)), target(root, index)

    return Files(root, make)


@pytest.mark.parametrize("name", TARGETS)
def test_the_label_file_of_another_image_is_named_whatever_is_made_of_it(root, name):
    (finding,) = alarms(None, paired(root, TARGETS[name], 1))
    assert (finding.code, len(finding.images)) == ("pair-mismatch", COUNT)
    assert codes(None, paired(root, TARGETS[name], 0)) == []


def read_other(root, index):
    return TF.to_tensor(PIL.Image.open(root / f"others/{index}.png"))


@pytest.mark.parametrize(
    "target",
    [
        read_other,
        lambda root, n: float(read_other(root, n).mean()),
        lambda root, n: {"source": read_other(root, n), **read_json(root, n)},
    ],
)
def test_an_unpaired_second_image_and_its_own_labels_are_quiet(root, target):
    assert codes(None, paired(root, target, 1)) == []


def with_jpeg(root, threshold, move=lambda x: x, move_image=None):
    def make(self, path):
        image = np.array(PIL.Image.open(path))
        mask = np.array(PIL.Image.open(root / f"labels/{self.paths.index(path)}_mask.jpg"))
        image = (move_image or move)(image)
        mask = move(mask)
        return image, threshold(mask)

    return Files(root, make)


def mirrored(pixels):
    return cv2.flip(pixels, 1)


def enlarged(pixels):
    return cv2.resize(pixels, (192, 144), interpolation=cv2.INTER_NEAREST)


@pytest.mark.parametrize("move", [lambda x: x, mirrored, enlarged])
@pytest.mark.parametrize(
    "threshold",
    [lambda x: x > 0, lambda x: x == 255, lambda x: (x / 255).astype(int), lambda x: x < 1],
)
def test_a_threshold_that_lets_the_noise_of_a_jpeg_through(root, threshold, move):
    assert codes(None, with_jpeg(root, threshold, move)) == ["mask-values"]


@pytest.mark.parametrize("move", [mirrored, lambda x: cv2.resize(x, (200, 150))])
@pytest.mark.parametrize("threshold", [lambda x: x > 127, lambda x: x / 255 > 0.25])
def test_a_threshold_above_the_noise_is_quiet(root, threshold, move):
    assert codes(None, with_jpeg(root, threshold, move)) == []


def test_noise_that_a_resize_spreads_around_thin_lines_is_no_misalignment(tmp_path):
    lines = np.zeros((200, 200), np.uint8)
    for start, end in np.random.default_rng(0).integers(0, 200, (5, 2, 2)).tolist():
        cv2.line(lines, start, end, 255, 2)
    labelled.write(tmp_path / "photos/a/0.png", picture(9, 9).resize((200, 200), 2))
    labelled.write(tmp_path / "labels/0_mask.jpg", PIL.Image.fromarray(lines))

    def shrunk(pixels):
        return np.array(PIL.Image.fromarray(pixels).resize((128, 128), 2))

    assert codes(None, with_jpeg(tmp_path, lambda x: x > 0, shrunk)) == ["mask-values"]


def test_a_jpeg_label_mask_can_be_misaligned_as_well(root):
    dataset = with_jpeg(root, lambda x: x > 0, move_image=mirrored)
    assert codes(None, dataset) == ["label-misaligned", "mask-values"]
