import re
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import devices, dtypes, noise, picture
from vistx import VistxError
from vistx import transforms as T


@pytest.mark.parametrize("name", [name for name in T.__all__ if name.startswith("Convert")])
def test_layout_conversions(name):
    source, target = name.removeprefix("Convert").split("to")
    tensor = noise(*range(2, 2 + len(source)))
    transform = getattr(T, name)()
    np.testing.assert_array_equal(transform(tensor), np.einsum(f"{source}->{target}", tensor))
    for wrong in (tensor[0], tensor[None], picture(3, 3)):
        with pytest.raises(VistxError, match=re.escape(f"({', '.join(source)})")):
            transform(wrong)


@given(
    st.lists(st.tuples(st.integers(1, 6), st.none() | st.integers(0, 9)), min_size=1, max_size=5),
    st.sampled_from(["after", "before"]),
    dtypes,
)
def test_pad_dimensions_matches_numpy(dimensions, odd, dtype):
    shape, targets = zip(*dimensions, strict=True)
    tensor = noise(*shape, dtype=dtype)
    widths = []
    for length, target in dimensions:
        half, rest = divmod(max(length, target or 0) - length, 2)
        widths.append((half, half + rest) if odd == "after" else (half + rest, half))
    output = T.PadDimensions(targets, odd=odd)(tensor)
    np.testing.assert_array_equal(output.numpy(), np.pad(tensor.numpy(), widths), strict=True)


def test_the_odd_element_is_on_the_right():
    assert T.PadDimensions.compute_left_and_right_pad(2, 7) == (2, 3)
    assert T.PadDimensions.compute_left_and_right_pad(7, 2) == (0, 0)


@pytest.mark.parametrize("device", devices)
@given(alpha=st.integers(1, 8), extra=st.integers(0, 200))
def test_slow_pathway_is_evenly_spaced(device, alpha, extra):
    frames = alpha + extra
    clip = torch.arange(frames, device=device).view(1, -1, 1, 1)
    slow, fast = T.PackSlowFastPathways(alpha)(clip)
    count = frames // alpha
    spacing = Fraction(frames - 1, count - 1) if count > 1 else 0
    assert fast is clip
    assert slow.flatten().tolist() == [int(i * spacing) for i in range(count)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.PackSlowFastPathways(4)(noise(3, 3, 2, 2)), r"alpha=4.*\(3, 3, 2, 2\)"),
        (lambda: T.PackSlowFastPathways(4)(noise(3, 8, 2)), r"\(C, T, H, W\)"),
        (lambda: T.PackSlowFastPathways(0), "alpha.*got 0"),
        (lambda: T.PadDimensions((None, 4))(noise(3, 3, 2)), r"\(None, 4\).*\(3, 3, 2\)"),
        (lambda: T.PadDimensions(4), "dimension_sizes.*got 4"),
        (lambda: T.PadDimensions((4,), odd="left"), "odd.*'left'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(VistxError, match=message):
        call()
