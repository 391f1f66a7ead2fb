from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision import models
from torchvision.transforms.v2 import functional as F

from tests.helpers import devices, noise, picture
from vistx import FCN, VistxError, output_shapes
from vistx.data.outputs.sample import sample_from_item
from vistx.limits import LOCAL
from vistx.models.runner import ModelRunner, available_devices
from vistx.models.shapes import ShapeProbe
from vistx.models.unet import UNet


def test_the_fcn_is_the_stated_network():
    model, image = FCN(), noise(1, 3, 20, 30, dtype=torch.float32)
    by_hand = nn.Sequential(
        nn.Conv2d(3, 32, 7), nn.Conv2d(32, 64, 5), nn.ConvTranspose2d(64, 1, 4), nn.Sigmoid()
    )
    by_hand.load_state_dict(dict(zip(by_hand.state_dict(), model.parameters(), strict=True)))
    assert torch.equal(model(image), by_hand(image))
    sizes = [(side, side) for side in (255, 320, 320, 120)]
    assert output_shapes(model, sizes) == [(1, side, side) for side in (248, 313, 313, 113)]


@given(st.integers(11, 40), st.integers(11, 40))
def test_shapes_are_those_of_a_real_run(height, width):
    model, image, expected = FCN(), torch.zeros(1, 3, height, width), []
    for name, layer in model.named_children():
        image = layer(image)
        expected.append((name, image.shape[1:]))
    assert ShapeProbe(model).shapes((height, width))[:2] == (tuple(expected), image.shape[1:])


def test_other_models_are_measured_and_left_as_they_were():
    model = models.resnet18(num_classes=5).train()
    assert output_shapes(model, torch.tensor([[20, 31], [50_000, 50_000]])) == [(5,), (5,)]
    assert model.training
    assert (model.bn1.num_batches_tracked, model.fc.weight.device.type) == (0, "cpu")


@pytest.mark.parametrize("size", [(10, 10), (10, 500), (500, 6), (1, 1)])
def test_too_small_names_the_minimum(size):
    with pytest.raises(VistxError, match=f"least 11×11.* {size[0]}×{size[1]}$"):
        output_shapes(FCN(), [size])


@pytest.mark.parametrize("device", devices)
def test_the_runner_gives_the_models_own_output(device):
    model, image = FCN(), picture(20, 30)
    expected = model(F.pil_to_tensor(image)[None] / 255)[0]
    torch.testing.assert_close(
        ModelRunner(model).run(sample_from_item(image), device), expected, atol=1e-3, rtol=0
    )
    assert ("cuda" in available_devices()) == torch.cuda.is_available()


def test_the_runner_explains_what_it_cannot_run():
    class Greedy(FCN):
        def forward(self, images):
            torch.empty(2**60, dtype=torch.uint8, device=images.device)
            return super().forward(images)

    for model, image, device, message in [
        (FCN(), noise(1, 20, 20), "cpu", r"\(3, H, W\).* 1×20×20"),
        (FCN(), noise(3, 20, 20), "tpu", "device.*tpu"),
        (
            FCN(),
            torch.zeros(1).expand(3, 9000, 9000),
            "cpu",
            rf"FCN .*limit.* {LOCAL.model_bytes / 1e9:g} GB",
        ),
        (Greedy(), noise(3, 20, 20), "cpu", "^cpu .*memory"),
    ]:
        with pytest.raises(VistxError, match=message):
            ModelRunner(model).run(sample_from_item(image), device)


class Tutorial(nn.Module):
    """The network of PyTorch's CIFAR tutorial, for maps of `values`."""

    def __init__(self, values=400, is_viewed=False):
        super().__init__()
        layers = nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.MaxPool2d(2)
        self.maps, self.head, self.is_viewed = (
            nn.Sequential(*layers),
            nn.Linear(values, 10),
            is_viewed,
        )

    def forward(self, x):
        x = self.maps(x)
        return self.head(x.view(-1, self.head.in_features) if self.is_viewed else x.flatten(1))


class Branching(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 3)

    def forward(self, x):
        return super().forward(x / 255 if x.max() > 1 else x)


class Patches(nn.Module):
    def __init__(self):
        super().__init__()
        self.maps, self.places = nn.Conv2d(3, 2, 16, 16), nn.Parameter(torch.zeros(4096))

    def forward(self, x):
        tokens = self.maps(x).flatten(2)
        return tokens + self.places[: tokens.shape[2]]


def test_torchscript_gives_shapes_without_pixels():
    assert output_shapes(torch.jit.script(nn.Conv2d(3, 1, 1)), [(3000, 4000)]) == [(1, 3000, 4000)]


@pytest.mark.parametrize("size", [(60, 160), (32, 100)])
def test_a_flatten_is_told_of_by_the_size_in_use(size):
    head = nn.Linear(4 * (size[0] // 4) * (size[1] // 4), 5)
    runner = ModelRunner(nn.Sequential(nn.Conv2d(1, 4, 1), nn.MaxPool2d(4), nn.Flatten(), head))
    assert runner.shapes(sample_from_item(noise(1, *size))).output == (5,)
    assert runner.probe.needs.least == size


def test_sides_that_depend_on_each_other_are_said_to():
    assert "at least 16 at a width of 256" in str(ShapeProbe(Patches()).needs)


class Lines(nn.Module):
    def __init__(self):
        super().__init__()
        self.maps, self.letters = nn.Conv2d(3, 8, (32, 4), 2), nn.Linear(8, 5)

    def forward(self, x):
        return self.letters(self.maps(x).squeeze(2).permute(2, 0, 1))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (FCN, "images of at least 11×11"),
        (UNet, "images of at least 8×8, with sides that are multiples of 8"),
        (models.alexnet, "images of at least 63×63"),
        (lambda: nn.Conv2d(3, 1, (1, 7)), "any height and a width of at least 7"),
        (lambda: models.VisionTransformer(224, 32, 1, 1, 8, 8), "only 224×224"),
        (Tutorial, "sides of 32 to 35"),
        (lambda: Tutorial(is_viewed=True), "sides of 32 to 35"),
        (lambda: Tutorial(16 * 9 * 9), "sides of 48 to 51"),
        (
            lambda: Tutorial(16 * 61 * 29),
            "a height of 256 to 259 and a width of 128 to 131, and some other sizes",
        ),
        (Lines, "a height of 32 to 33 and a width of at least 4"),
    ],
)
def test_what_a_model_needs_is_what_a_real_run_needs(make, said):
    model = make().eval()
    needs = ShapeProbe(model).needs
    assert str(needs) == said

    def runs(size):
        with suppress(RuntimeError, AssertionError):
            output = model(torch.zeros(1, 3, *size))
            return output.ndim != 2 or len(output) == 1
        return False

    for axis, sides in enumerate(needs[:2]):
        ends = [sides.least, sides.most or sides.least + 5 * sides.multiple]
        for side in {end + step for end in ends for step in (-1, 0, 1)} - {0}:
            size = [side if n == axis else least for n, least in enumerate(needs.least)]
            assert runs(size) == needs.takes(np.array(size)), size


@pytest.mark.parametrize(
    "make",
    [
        Branching,
        lambda: torch.jit.script(FCN()),
        lambda: models.detection.ssdlite320_mobilenet_v3_large(
            weights_backbone=None, num_classes=2
        ),
    ],
)
def test_a_model_that_needs_values_is_run_and_no_rule_is_claimed(make):
    runner = ModelRunner(make())
    sample = sample_from_item(noise(3, 40, 50))
    assert runner.run(sample, "cpu").shape[-1] == runner.shapes(sample).output[-1]
    assert runner.probe.has_run
    assert runner.probe.needs is None


def test_a_wrong_size_names_the_multiple():
    with pytest.raises(VistxError, match=r"multiples\D*8\D*350×525"):
        output_shapes(UNet(), [(350, 525)])


def test_a_grey_model_with_a_plain_tensor_attribute():
    class Grey(nn.Conv2d):
        def forward(self, images):
            return super().forward(images - self.mean)

    model = Grey(1, 2, 3)
    model.mean = torch.ones(1, 1, 1)
    assert output_shapes(model, [(5, 6)]) == [(2, 3, 4)]


def test_a_device_that_lacks_an_operation_gives_way_to_the_cpu(monkeypatch):
    monkeypatch.setattr("vistx.models.runner.available_devices", lambda: ["cpu", "meta"])
    runner, tried = ModelRunner(nn.Identity()), []

    def work(model, device):
        tried.append(device)
        return model(torch.tensor([3, 1, 3], device=device)).unique().tolist()

    assert [runner.call(work, "auto") for _ in range(2)] == [[1, 3]] * 2
    assert (tried, runner.unsupported_devices) == (["meta", "cpu", "cpu"], {"meta"})
    with pytest.raises(VistxError, match=r"^Identity .*\[3\]"):
        ModelRunner(nn.Identity()).call(lambda _, on: torch.ones(2, device=on).view(3), "meta")


def test_a_copy_that_fails_after_an_earlier_run_is_not_called_a_timeout(monkeypatch):
    def run_out_of_memory(model):
        raise MemoryError

    # A lazy model is copied for each run. The first run's deadline has passed by the second.
    runner = ModelRunner(nn.LazyConv2d(1, 1), limits=replace(LOCAL, model_seconds=-1))
    with runner.on_device("cpu"):
        pass
    monkeypatch.setattr("vistx.models.runner.copy_model", run_out_of_memory)
    with pytest.raises(VistxError, match="out of memory"), runner.on_device("cpu"):
        pass
