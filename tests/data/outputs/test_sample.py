from collections import namedtuple

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from tests.helpers import noise, picture, pixels, write_images
from vistx import image_sizes, trace
from vistx import transforms as T
from vistx.analysis.tracer import Tracer
from vistx.data.items import Items
from vistx.data.outputs.sample import sample_from_item, with_image
from vistx.pipelines.pipeline import Pipeline
from vistx.records.sample import Crops, Pathways
from vistx.session.plans import OutputSizes

IMAGE, LABELS = noise(3, 40, 60), tv_tensors.Mask(noise(40, 60))
BOXES = tv_tensors.BoundingBoxes([[1, 2, 3, 4]] * 2, format="XYXY", canvas_size=(40, 60))


@pytest.mark.parametrize(
    ("item", "targets"),
    [
        (IMAGE, {}),
        ((IMAGE, 7), {"label": 7}),
        ([IMAGE, LABELS, BOXES], {"masks": LABELS, "boxes": BOXES}),
        (namedtuple("Pair", "x y")(IMAGE, "cat"), {"target": "cat"}),
        ((IMAGE, {"boxes": BOXES, "id": 3}), {"boxes": BOXES, "id": 3}),
        ((7, IMAGE), {"label": 7}),
        ((IMAGE, 1, 2), {"label": 1, "label 2": 2}),
        ({"boxes": BOXES, "photo": IMAGE}, {"boxes": BOXES}),
        ({"image": LABELS, "pixel_values": IMAGE}, {"image": LABELS}),
    ],
)
def test_the_image_is_told_from_its_targets(item, targets):
    sample = sample_from_item(item)
    assert sample.image is IMAGE
    assert sample.targets == targets


@pytest.mark.parametrize("item", [None, 7, "a.png", (), {}, {"id": 3}, (7, BOXES), torch.zeros(5)])
def test_what_holds_no_image(item):
    assert sample_from_item(item) is None


@pytest.mark.parametrize(
    ("image", "axes"),
    [
        (picture(40, 60), "CHW"),
        (noise(40, 60, 3), "HWC"),
        (noise(3, 40, 60).numpy(), "CHW"),
        (noise(40, 60, 3).numpy(), "HWC"),
        (noise(40, 60), "HW"),
        (noise(8, 40, 60, 3), "THWC"),
        (noise(3, 8, 40, 60), "CTHW"),
    ],
)
def test_the_library_and_the_workbench_find_one_size_in_every_layout(image, axes):
    output_sizes = OutputSizes(Tracer(Items([(image, 0)]), Pipeline()))
    output_sizes.measure()
    assert sample_from_item(image).axes == axes
    assert image_sizes([(image, 0)]) == output_sizes.sizes == [(40, 60)]


def test_pathways_and_crops_are_types_of_their_own():
    packed = trace(T.PackSlowFastPathways(), noise(3, 8, 6, 7)).stages[-1]
    for sample in (packed.sample, sample_from_item((packed.output, 0))):
        assert isinstance(sample.views, Pathways)
        assert (sample.views.slow.shape[1], sample.views.fast.shape[1]) == (2, 8)
    assert isinstance(trace(v2.FiveCrop(8), IMAGE).stages[-1].sample.views, Crops)


def test_files_and_targets_stay_with_the_sample_through_the_steps(tmp_path):
    dataset = ImageFolder(write_images(tmp_path, {"a/1.png": (9, 9), "b/2.png": (9, 9)}))
    sample = Tracer(Items(dataset), Pipeline.from_json(PADDING)).trace(1).stages[-1].sample
    assert (sample.size, sample.targets) == ((11, 11), {"label": 1})
    assert sample.files == (str(tmp_path / "b/2.png"),)


def test_the_padding_of_a_pair_is_followed():
    result = trace(v2.Compose([v2.Pad(3), v2.RandomRotation(40)]), (picture(40, 60), LABELS))
    np.testing.assert_array_equal(result.mask, pixels(result.output[0]).any(0))
    assert result.stages[-1].sample.targets["masks"] is result.output[1]


PADDING = '{"version": 1, "steps": [{"transform": "v2.Pad", "args": {"padding": 1}}]}'


def test_a_batch_of_one_and_a_list_of_clips_are_replaced_too():
    new = noise(3, 8, 8)
    returned, label = with_image(({"pixel_values": IMAGE[None]}, 7), new)
    assert torch.equal(returned["pixel_values"], new[None])
    assert label == 7

    clips = [noise(3, 2, 8, 8), noise(3, 8, 8, 8)]
    assert with_image((clips, 7), new)[0] is new
