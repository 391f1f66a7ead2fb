import base64
import io

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision.transforms import v2

import vistx
from tests.helpers import assert_same, noise, picture
from vistx.pipelines.presets import PRESETS
from vistx.views.cells import cell, draft_cell, full_picture
from vistx.views.display import frames_of


def decoded(uri):
    return PIL.Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


def last_stage(image, *steps):
    return vistx.trace(v2.Compose(steps), image).stages[-1]


def test_a_normalised_tensor_is_shown_as_the_picture_that_it_was():
    image, normalize = picture(20, 30), v2.Normalize([0.4, 0.5, 0.6], [0.1, 0.2, 0.3])
    stage = last_stage(image, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalize)
    assert cell(stage).note == "shown un-normalised"
    assert_same(decoded(full_picture(frames_of(stage)[0], 0).uri), image)
    assert frames_of(stage)[0].values_at(0, 3, 4) == stage.output[:, 3, 4].tolist()


def test_the_full_size_hatch_is_the_mask():
    stage = last_stage(picture(20, 30), v2.RandomRotation((30, 30), expand=True))
    hatch = np.asarray(decoded(full_picture(frames_of(stage)[0], 0).padding_uri))
    np.testing.assert_array_equal(hatch, ~stage.mask.numpy())


@pytest.mark.parametrize("describe", [draft_cell, cell])
@pytest.mark.parametrize("image", [picture(900, 1500), noise(3, 900, 1500)], ids=["PIL", "tensor"])
def test_facts_are_of_the_image_and_not_of_its_thumbnail(describe, image):
    shown = describe(last_stage(image, v2.Pad([0, 0, 0, 300], fill=(9, 8, 7))))
    assert (shown.shapes, shown.value_range) == (((3, 1200, 1500),), "1 to 255")
    assert (shown.padding, shown.fill) == (0.25, (9, 8, 7))
    assert decoded(shown.pathways[0][0].uri).width < 300


def test_the_small_objects_preset_is_said_to_leave_white_padding():
    background = PIL.Image.new("RGB", (90, 60), (200, 200, 200))
    assert cell(last_stage(background, PRESETS["Small objects"].build())).fill_name == "white"


def test_values_outside_the_range_of_their_dtype_are_stretched_and_it_says_so():
    stage = last_stage(noise(3, 8, 8), v2.ToDtype(torch.float32))
    assert cell(stage).note == "contrast stretched"
