"""An edit is offered only if a trial shows that it does what it says, and no harm."""

import numpy as np
import PIL.Image
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests.helpers import numbers_in, picture
from vistx import Pipeline, diagnose
from vistx.analysis.tracer import Tracer
from vistx.data.items import Items
from vistx.limits import PUBLIC
from vistx.pipelines.live import as_pipelines
from vistx.rules.diagnose import CheckOptions, check_all
from vistx.rules.fixes.trial import CHANGES_LABELS


def on_white(height, width):
    image = PIL.Image.new("RGB", (width, height), "white")
    image.paste(picture(height // 2, width // 2), (width // 4, height // 4))
    return image


OBJECTS = [on_white(40, 60), on_white(64, 44)]


def found(code, transform, images, pipeline=""):
    findings = diagnose(transform, images)
    (finding,) = (each for each in findings if (each.code, each.pipeline) == (code, pipeline))
    return finding


def test_a_fix_mends_every_twin_that_has_the_mistake():
    pipelines = {
        "train": v2.Compose([v2.RandomHorizontalFlip(), v2.Pad(8)]),
        "val": v2.Compose([v2.Pad(6)]),
        "test": v2.Compose([v2.Resize(32), v2.Pad(4)]),
    }
    seam = found("fill-seam", pipelines, OBJECTS, "val")
    assert seam.also_fixed.keys() == {"train", "test"}
    for pipeline in (seam.fixed, *seam.also_fixed.values()):
        assert pipeline.build()(OBJECTS[0]).getpixel((0, 0)) == (255, 255, 255)


def test_a_twin_without_the_mistake_is_left_alone():
    right = [v1.ToTensor(), v1.Normalize([0.5], [0.25])]
    pipelines = {"train": v1.Compose([*right, right[1]]), "val": v1.Compose(right)}
    twice = found("normalized-twice", pipelines, OBJECTS, "train")
    assert (len(twice.fixed.enabled_steps), twice.also_fixed) == (2, {})


def test_a_fix_that_would_part_the_twins_is_refused():
    pipelines = {
        "train": v2.Resize((32, 32)),
        "val": v2.Compose([v2.Resize(32), v2.CenterCrop(32)]),
    }
    squashed = found("aspect-distorted", pipelines, [picture(40, 72)], "train")
    assert squashed.fixed is None
    assert "bring train-val-mismatch" in squashed.why_not_fixed
    assert found("aspect-distorted", pipelines["train"], [picture(40, 72)]).fixed


def test_a_fix_that_brings_a_finding_in_another_image_is_refused():
    colour = picture(20, 20)
    steps = v1.Compose([v1.ToTensor(), v1.Normalize([0.4, 0.5, 0.6], [0.2] * 3)])
    assert found("channel-mismatch", steps, [colour.convert("L"), colour]).fixed

    strip = found("aspect-distorted", v2.Resize((32, 32)), [picture(40, 72), picture(10, 90)])
    assert strip.fixed is None
    assert "get mostly-padding" in strip.why_not_fixed


def test_a_fix_that_mends_only_some_of_its_images_is_refused():
    grey = PIL.Image.new("RGB", (60, 40), (120, 120, 120))
    seam = found("fill-seam", v2.RandomZoomOut(side_range=(1.3, 1.3), p=1), [OBJECTS[0], grey])
    assert seam.fixed is None
    assert "still have fill-seam" in seam.why_not_fixed


class Apart(torch.utils.data.Dataset):
    """It sends its label mask through the pipeline as if that were a picture."""

    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 2

    def __getitem__(self, index):
        mask = PIL.Image.fromarray(np.eye(24, dtype=np.uint8))
        return self.transform(picture(24, 24)), np.asarray(self.transform(mask))


def test_a_fix_that_spoils_the_labels_is_refused():
    loader = torch.utils.data.DataLoader(Apart(v2.Compose([v2.CenterCrop(20)])), 2)
    failed = found("step-failed", None, loader)
    assert failed.fixed is None
    assert CHANGES_LABELS in failed.why_not_fixed


def test_an_edit_is_not_tried_on_more_twins_than_the_limit():
    names = ["train", *(f"val_{number}" for number in range(PUBLIC.twins + 1))]
    pipelines = as_pipelines(dict.fromkeys(names, v2.Pad(8)))
    tracer = Tracer(Items(OBJECTS), Pipeline(), limits=PUBLIC)
    seam = next(
        x for x in check_all(tracer, pipelines, None, CheckOptions()) if x.code == "fill-seam"
    )
    assert seam.fixed is None
    assert numbers_in(seam.why_not_fixed) == [PUBLIC.twins]
