import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import varied_sizes
from vistx.batching.classes import detect_size_class_correlation


@given(st.integers(0, 600), st.integers(1, 40), st.sampled_from([0.3, 5]), st.booleans())
def test_classes_that_are_drawn_by_chance_raise_no_alarm(count, classes, evenness, is_one_size):
    rng = np.random.default_rng(count)
    labels = np.sort(rng.choice(classes, count, p=rng.dirichlet([evenness] * classes)))
    sizes = [(32, 32)] * count if is_one_size else varied_sizes(600)[:count]
    assert detect_size_class_correlation(sizes, labels.tolist()) is None


@pytest.mark.parametrize("count", [40, 5000])
@pytest.mark.parametrize("side", [0, 1])
def test_classes_of_other_sizes_are_found(count, side):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 2
    sizes = np.full((count, 2), 50)
    sizes[:, side] = rng.integers(40, 80, count) + 40 * labels
    found = detect_size_class_correlation(sizes.tolist(), labels.tolist())
    assert found.by_chance == pytest.approx(0.5, abs=0.02)
    assert found.of_like_size > 0.75
