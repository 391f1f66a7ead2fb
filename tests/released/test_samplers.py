"""Release 0.2.0 wrote samplers.pickle, and samplers.json is what its samplers then gave."""

import json
import pickle
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "samplers.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickled_sampler_goes_on_as_it_would_have(name):
    pytest.importorskip("numpy._core", reason="NumPy reads the arrays of version 2 from 1.26.1 on")
    sampler = pickle.loads((HERE / "samplers.pickle").read_bytes())[name]
    assert sampler.state_dict() == EXPECTED[name]["state"]
    assert [list(sampler), list(sampler)] == EXPECTED[name]["passes"]
