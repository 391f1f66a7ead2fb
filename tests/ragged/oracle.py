"""Check `exact` against its oracle, which is the same model run on one image at a time."""

import torch
from torch import nn
from torch.utils._pytree import tree_flatten

import vistx

SIZES = [(9, 14), (13, 8), (10, 10)]


class Calls(nn.Module):
    """This model calls `function(x, *parts)`. A part is a layer, or the shape of a parameter."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(
            part if isinstance(part, nn.Module) else torch.randn(part) for part in parts
        )

    def forward(self, x):
        return self.function(x, *self.parts)


def images_of(sizes, channels=3, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(channels, *size, dtype=dtype, generator=generator) for size in sizes]


def assert_near(actual, expected, tolerance):
    """Assert that no error exceeds this share of the largest expected value."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    scale = expected.detach().double().nan_to_num(0, 0, 0).abs().max().item()
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale + 1e-12)


def check_exact(model, images, tolerance=1e-9, **options):
    """Compare outputs and gradients with each image alone, and return the fallbacks."""
    model = model.to(images[0].dtype)
    images = [image.clone().requires_grad_() for image in images]
    wrapper = vistx.exact(model, **options)
    actual, actual_form = tree_flatten(wrapper(images))
    fallbacks = wrapper.fallbacks
    expected, expected_form = tree_flatten([model(image[None] * 1) for image in images])
    count = len(expected) // len(images)
    has_batch = [all(x.shape[:1] == (1,) for x in expected[i::count]) for i in range(count)]
    expected = [each[0] if has_batch[i % count] else each for i, each in enumerate(expected)]
    assert actual_form == expected_form
    with torch.inference_mode():
        inferred, _ = tree_flatten(wrapper([image.detach() for image in images]))
    for ours, again, theirs in zip(actual, inferred, expected, strict=True):
        assert_near(ours, theirs, tolerance)
        assert_near(again, theirs, tolerance)

    inputs = [*images, *model.parameters()]
    for ours, theirs in zip(gradients(actual, inputs), gradients(expected, inputs), strict=True):
        assert_near(ours, theirs, tolerance)
    return fallbacks


def gradients(outputs, inputs):
    """Return the gradients of a randomly weighted sum of the outputs, which is seeded."""
    generator = torch.Generator().manual_seed(1)
    loss = sum(
        (output * torch.randn(output.shape, generator=generator).to(output.device)).sum()
        for output in outputs
        if output.requires_grad
    )
    if not torch.is_tensor(loss):
        return []
    return torch.autograd.grad(loss, inputs, materialize_grads=True)
