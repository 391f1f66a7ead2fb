import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision import models
from torchvision.transforms.v2 import functional as F

from tests.helpers import devices, noise, picture
from vistx import FCN, VistxError, output_shapes
from vistx.data.sample import interpret
from vistx.models.runner import Runner, available_devices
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
    assert ShapeProbe(model).shapes((height, width)) == (tuple(expected), image.shape[1:])


def test_other_models_are_measured_and_left_as_they_were():
    model = models.resnet18(num_classes=5).train()
    assert output_shapes(model, torch.tensor([[20, 31], [50_000, 50_000]])) == [(5,), (5,)]
    assert model.training
    assert (model.bn1.num_batches_tracked, model.fc.weight.device.type) == (0, "cpu")


@pytest.mark.parametrize("size", [(10, 10), (10, 500), (500, 6), (1, 1)])
def test_too_small_names_the_minimum(size):
    with pytest.raises(VistxError, match=f"at least 11×11.*got {size[0]}×{size[1]}"):
        output_shapes(FCN(), [size])


@pytest.mark.parametrize("device", devices)
def test_the_runner_gives_the_models_own_output(device):
    model, image = FCN(), picture(20, 30)
    expected = model(F.pil_to_tensor(image)[None] / 255)[0]
    torch.testing.assert_close(
        Runner(model).run(interpret(image), device), expected, atol=1e-3, rtol=0
    )
    assert ("cuda" in available_devices()) == torch.cuda.is_available()


def test_the_runner_explains_what_it_cannot_run():
    class Greedy(FCN):
        def forward(self, images):
            torch.empty(2**60, dtype=torch.uint8, device=images.device)
            return super().forward(images)

    for model, image, device, message in [
        (FCN(), noise(1, 20, 20), "cpu", r"\(3, H, W\) images, got 1×20×20"),
        (FCN(), noise(3, 20, 20), "tpu", "device must be"),
        (FCN(), torch.zeros(1).expand(3, 9000, 9000), "cpu", "over the limit"),
        (Greedy(), noise(3, 20, 20), "cpu", "cpu ran out of memory"),
    ]:
        with pytest.raises(VistxError, match=message):
            Runner(model).run(interpret(image), device)


@pytest.mark.parametrize(
    ("make", "needs"),
    [
        (FCN, (11, 1)),
        (UNet, (8, 8)),
        (models.alexnet, (63, 1)),
        (lambda: models.VisionTransformer(224, 32, 1, 1, 8, 8), (224, None)),
    ],
)
def test_what_a_model_needs_is_what_a_real_run_needs(make, needs):
    model, (least, multiple) = make().eval(), needs
    assert ShapeProbe(model).needs == needs
    model(torch.zeros(1, 3, least, least))
    for side in [least - 1] + [least + 1] * (multiple != 1):
        with pytest.raises((RuntimeError, AssertionError)):
            model(torch.zeros(1, 3, side, side))


def test_a_wrong_size_names_the_multiple():
    with pytest.raises(VistxError, match=r"multiples of 8.*got 350×525"):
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
    runner, tried = Runner(nn.Identity()), []

    def work(model, device):
        tried.append(device)
        return model(torch.tensor([3, 1, 3], device=device)).unique().tolist()

    assert [runner.call(work, "auto") for _ in range(2)] == [[1, 3]] * 2
    assert (tried, runner.lacking) == (["meta", "cpu", "cpu"], {"meta"})
    with pytest.raises(VistxError, match="fails"):
        Runner(nn.Identity()).call(lambda _, on: torch.ones(2, device=on).view(3), "meta")
