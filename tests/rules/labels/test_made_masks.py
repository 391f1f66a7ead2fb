"""Masks that an item makes itself, and reads from no file."""

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
import torch
from torchvision.transforms import functional as F

import vistx

SIDE = 64


class Cropped(torch.utils.data.Dataset):
    def __init__(self, folder, size, make_mask):
        self.file = folder / "photo.png"
        noise = np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8)
        PIL.Image.fromarray(noise).resize(size).save(self.file)
        self.make_mask = make_mask

    def __len__(self):
        return 4

    def __getitem__(self, index):
        photo = PIL.Image.open(self.file)
        image = F.to_tensor(F.hflip(photo).crop((20, 10, 20 + SIDE, 10 + SIDE)))
        return image, self.make_mask(photo.size)


def box_to_mix(size):
    mask = torch.zeros(SIDE, SIDE)
    mask[8:40, 4:30] = 1
    return mask


def polygon_that_is_not_flipped(size):
    mask = PIL.Image.new("L", size)
    PIL.ImageDraw.Draw(mask).polygon([(22, 15), (50, 20), (30, 65)], fill=1)
    return torch.from_numpy(np.array(mask.crop((20, 10, 20 + SIDE, 10 + SIDE)))).long()


@pytest.mark.parametrize("size", [(128, 96), (96, 96)])
def test_a_mask_is_held_only_against_moves_of_the_frame_that_it_was_made_on(tmp_path, size):
    findings = vistx.diagnose(Cropped(tmp_path, size, box_to_mix))
    assert "label-misaligned" not in [finding.code for finding in findings]
    assert findings.coverage.labels_not_followed == 4
    findings = vistx.diagnose(Cropped(tmp_path, size, polygon_that_is_not_flipped))
    assert any("label-misaligned" in str(finding) for finding in findings)
