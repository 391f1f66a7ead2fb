"""Every entry's effect, held against the real transform. A new entry is tested by being there.

Those of albumentations, which is called in another way, are in test_albumentations.py.
"""

import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as F

from tests.helpers import assert_same, noise, pixels
from vistx import VistxError, trace
from vistx._compat import tree_leaves
from vistx.analysis.direct import advance
from vistx.analysis.sizes import Sizer
from vistx.capture.direct import Checkpoint
from vistx.pipelines.step import Step
from vistx.records.layout import shape_of
from vistx.records.sample import Sample
from vistx.records.stage import Stage
from vistx.steps import effects, params
from vistx.steps.catalog import CATALOG

ON_IMAGES = [name for name, entry in CATALOG.items() if not entry.needs_targets]
"""The others are in tests/analysis/test_targets.py."""
SIZES = st.sampled_from([(40, 52), (9, 31), (33, 20)]) | st.tuples(*[st.integers(4, 60)] * 2)
FORMS = {"pil": F.to_pil_image, "uint8": lambda x: x, "float": lambda x: x / 255}
AS_ADDED = ("fill", "value", "padding_mode", "interpolation", "antialias", "dtype", "mode")
"""The oracle needs black fills and plain kernels. tests/analysis/test_masks.py varies them."""


def values(param):
    """From what its control offers, with lengths cut down to those of the test's images."""
    match param:
        case params.BoolParam():
            return st.booleans()
        case params.ChoiceParam():
            return st.sampled_from(list(param.options))
        case params.NumberParam(slider=(low, high, step)) if not isinstance(
            param, params.PerChannelParam
        ):
            steps = st.integers(0, int((min(high, 40) - low) / step))
            number = steps.map(lambda count: low + count * step)
            forms = [st.lists(number, min_size=len(x), max_size=len(x)) for x in param.forms]
            usual = [st.just(param.default)] * (not isinstance(step, int) or param.default is None)
            return st.one_of(*usual, *(form.map(sorted) for form in forms))
    return st.just(param.default)


@st.composite
def calls(draw, name):
    """A step, an image that it takes, that image's axes, and a seed."""
    entry = CATALOG[name]
    varied = {k: draw(values(x)) for k, x in entry.params.items() if k not in AS_ADDED}
    size, seed = draw(SIZES), draw(st.integers(0, 999))
    try:
        step = Step.of(name, **varied).build()
    except VistxError:
        reject()
    axes = getattr(step, "source", "") or getattr(entry.effect, "expected_axes", "CHW")
    axes = axes or ("CTHW" if hasattr(step, "dimension_sizes") else "TCHW")
    lengths = {"C": 3, "T": 32 if axes == "CTHW" and hasattr(step, "alpha") else 5}
    image = noise(*((lengths | dict(zip("HW", size, strict=True)))[axis] for axis in axes))
    for form in draw(st.permutations(list(FORMS))) if axes == "CHW" else ["uint8"]:
        try:
            for each in (seed, seed + 1):
                run(step, FORMS[form](image), each)
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError):
            continue
        return step, image, FORMS[form], axes, seed
    return reject()


def run(step, image, seed):
    torch.manual_seed(seed)
    random.seed(seed)
    return tree_leaves(step(image.clone() if torch.is_tensor(image) else image))


def real_pixels(image, axes):
    return np.any(pixels(image).astype(float) > 0.5 / 255, axes.index("C"))


@pytest.mark.parametrize("name", [x for x in ON_IMAGES if not x.startswith("A.")])
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=12)
@given(data=st.data())
def test_an_entry_says_what_its_transform_does(name, data):
    step, image, form, axes, seed = data.draw(calls(name))
    effect, before = CATALOG[name].effect, Sample(form(image), axes)

    # With a padded corner, so that a mask which is merely all true or unmoved shows.
    is_real = torch.ones(before.mask_shape, dtype=torch.bool)
    is_real.movedim(axes.replace("C", "").index("W"), 0)[:2] = False
    start = Stage("input", before.image, before.with_masks([is_real]))
    stage = advance(Checkpoint.seeded(start, seed), step).stage
    assert stage.error is None
    parts, expected = stage.sample.parts, run(step, form(image), seed)

    for part, wanted in zip(parts, expected, strict=True):
        assert_same(part.image, wanted)
    if not effect.may_be_random:
        assert torch.equal(torch.get_rng_state(), torch.manual_seed(seed).get_state())

    sizer, size = Sizer([step]), shape_of(expected[-1])[-2:]
    if sizer.has_rule:
        assert sizer.size_after(before.size) == size
    if not sizer.is_random:
        assert shape_of(run(step, form(image), seed + 1)[-1])[-2:] == size
    if effect.has_fixed_size:
        assert sizer.size_after((99, 300)) == size
    if isinstance(effect, effects.SpatialEffect | effects.TemporalEffect):
        peak = math.prod(effect.peak_shape(step, before.shape if len(axes) > 3 else before.size))
        made = sum(math.prod(part.mask_shape) for part in parts)
        assert made <= 1.1 * peak + 4 * sum(size)  # a rotation rounds outwards

    white = form(255 * is_real.unsqueeze(axes.index("C")).expand(image.shape).byte())
    if isinstance(effect, effects.ValuesOnlyEffect | effects.ContainerEffect):
        assert torch.equal(stage.mask, is_real)
        assert stage.sample.size == before.size
    elif not isinstance(
        effect, effects.PolicyEffect
    ):  # whose colour operations would change the white
        for part, moved in zip(parts, run(step, white, seed), strict=True):
            np.testing.assert_array_equal(part.padding_mask, real_pixels(moved, part.axes))
    if isinstance(effect, effects.SpatialEffect) and not effect.may_pad:
        assert real_pixels(run(step, form(torch.full_like(image, 255)), seed)[0], axes).all()


@pytest.mark.parametrize(
    "name", [x for x in CATALOG if type(CATALOG[x].effect) is effects.PolicyEffect]
)
def test_a_policy_pads_only_where_its_fill_shows(name):
    image, masks = noise(3, 30, 40), []
    for seed in range(30):
        black, grey = (trace(Step.of(name, fill=fill).build(), image, seed) for fill in (0, 100))
        if torch.equal(black.output, grey.output):
            assert black.mask.all() or len(black.steps[0].draws["operations"]) > 1
        masks.append(bool(black.mask.all()))
    assert set(masks) == {True, False}
