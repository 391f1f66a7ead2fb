"""Which of a Dataset's pipelines the workbench takes, and what it says of the others."""

import json
import re
from html import unescape

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.ui.client import page_of, settings
from tests.ui.test_edits import PARKS, data_tab, offered, on_dataset
from vistx import Pipeline
from vistx.analysis.dataset.editing import transform_attribute
from vistx.data.items import Items
from vistx.limits import LOCAL
from vistx.pipelines.live import as_pipeline
from vistx.session.held_pipelines import held_twins

PATHS = sorted(PARKS.glob("images/*.jpg"))[:3]
SMALL = v1.Resize((48, 48))
HALF = v1.Normalize([0.5] * 3, [0.25] * 3)


class Holding(torch.utils.data.Dataset):
    def __init__(self, make, **held):
        vars(self).update(held, make=make)

    def __len__(self):
        return len(PATHS)

    def __getitem__(self, index):
        mask = PIL.Image.open(PARKS / "masks" / f"{PATHS[index].stem}.png")
        return self.make(self, PIL.Image.open(PATHS[index]), mask)


def plain(self, image, mask):
    return self.transform(image)


def exported(server, dataset, pipeline, **more):
    page = page_of(server(dataset)("draw", settings("export", pipeline, **more)))
    return unescape(re.sub("<.*?>", "", page))


def test_the_pipeline_is_that_of_the_returned_image():
    def together(self, image, mask):
        return self.first(image, tv_tensors.Mask(mask))

    def apart(self, image, mask):
        mask = self.second(mask)
        return {"mask": mask, "image": self.first(image)}

    def mask_alone(self, image, mask):
        return image, self.second(mask)

    held = {"first": v2.Compose([v2.Resize(48)]), "second": v1.Compose([SMALL, v1.PILToTensor()])}
    for make in (together, apart):
        slot = transform_attribute(Items(Holding(make, **held)))
        assert slot.name == "first"
    assert not slot.unused
    assert transform_attribute(Items(Holding(mask_alone, **held))) is None


def test_the_pipeline_is_found_though_every_item_fails():
    def apart(self, image, mask):
        mask = self.mask_tf(mask)
        return self.img_tf(image), mask

    held = {"img_tf": v1.Compose([HALF]), "mask_tf": v1.Compose([SMALL, v1.PILToTensor()])}
    assert transform_attribute(Items(Holding(apart, **held))).name == "img_tf"


def test_the_script_names_the_steps_that_it_lacks(server):
    def flips(self, image, mask):
        return self.transform(v1.functional.hflip(image))

    steps = v1.Compose([SMALL, v1.ToTensor()])
    script = exported(server, Holding(flips, transform=steps), as_pipeline(steps))
    assert "must stay in your code: hflip." in script
    assert "must stay" not in exported(server, Holding(plain, transform=steps), as_pipeline(steps))
    by_hand = Holding(lambda self, image, mask: v1.functional.to_tensor(image))
    assert re.search("All of its own steps.*to_tensor", exported(server, by_hand, Pipeline()))


TRAIN = v1.Compose([v1.RandomResizedCrop(48), v1.ToTensor(), HALF])
VAL = v1.Compose([SMALL, v1.ToTensor(), HALF])


@pytest.mark.parametrize(
    "dataset",
    [
        Holding(lambda self, image, mask: self.train_tf(image), train_tf=TRAIN, val_tf=VAL),
        Holding(lambda self, image, mask: self.tf["train"](image), tf={"train": TRAIN, "val": VAL}),
    ],
)
def test_a_held_twin_gets_the_same_figures(server, dataset):
    (name, train), (other, val) = held_twins(Items(dataset), LOCAL).items()
    chosen = settings("data", train, name=name, partner=[other, val.to_json()])
    page = data_tab(server(dataset), chosen)
    twin = json.loads(re.search("data-twins='(.*?)'", page)[1])[other]
    assert Pipeline.from_json(twin).steps[-1] == offered(page).steps[-1] != train.steps[-1]
    assert "also holds" not in page

    both = exported(server, dataset, offered(page), name=name, partner=[other, twin])
    assert f".{other}, which was edited too" in both
    assert "also holds" not in both
    one = exported(server, dataset, offered(page), name=name, partner=[other, val.to_json()])
    assert f"also holds .{other}" in one
    assert f"# - Its .{other}. If that feeds the same model" in one


def test_a_part_of_the_training_steps_is_no_twin():
    dataset = Holding(plain, transform=VAL, train_augment=v1.Compose([v1.RandomHorizontalFlip()]))
    assert held_twins(Items(dataset), LOCAL) == {}


def as_floats(self, image, mask):
    return self.transform(image=np.array(image, np.float32) / 255)["image"]


def test_albumentations_is_told_the_scale_of_floats(server):
    A = pytest.importorskip("albumentations")
    dataset = Holding(as_floats, transform=A.Compose([A.Resize(48, 48), A.ToTensorV2()]))
    dataset.transform = A.Compose([x.build() for x in offered(on_dataset(server, dataset)).steps])
    pixels = torch.cat([image.flatten(1) for image in dataset], 1)
    np.testing.assert_allclose(pixels.mean(1), 0, atol=0.01)
    np.testing.assert_allclose(pixels.std(1), 1, atol=0.01)

    dataset.transform = A.Compose([A.Resize(48, 48), A.Normalize(), A.ToTensorV2()])
    page = on_dataset(server, dataset)
    assert "Mend <code>value-range</code> first" in page
    assert "data-fix" not in page


@pytest.mark.parametrize(
    ("make", "steps", "code"),
    [
        (lambda self, image, mask: self.transform(image) / 255, [], "value-range"),
        (plain, [v1.Lambda(lambda x: x / 255), HALF], "value-range"),
        (plain, [HALF, v1.ColorJitter(0.3, 0.3)], "color-after-normalize"),
        (plain, [HALF, HALF], "normalized-twice"),
    ],
)
def test_figures_that_a_mistake_has_spoilt_are_not_advised(server, make, steps, code):
    page = on_dataset(server, Holding(make, transform=v1.Compose([SMALL, v1.ToTensor(), *steps])))
    assert f"Mend <code>{code}</code> first" in page
    assert "data-fix" not in page
    assert "mean=[" not in page


def test_the_figures_mend_a_normalize_that_is_on_another_scale(server):
    steps = v1.Compose([SMALL, v1.ToTensor(), v1.Normalize([120] * 3, [60] * 3)])
    dataset = Holding(plain, transform=steps)
    dataset.transform = offered(on_dataset(server, dataset)).build()
    assert abs(torch.stack(list(dataset)).mean()) < 0.01


def test_a_refusal_names_the_step_that_changes_the_values(server):
    steps = v1.Compose([SMALL, v1.ToTensor(), HALF, v1.Lambda(lambda x: x * 3)])
    page = on_dataset(server, Holding(plain, transform=steps))
    assert "(step 4) changes the values after Normalize" in page
