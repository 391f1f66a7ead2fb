"""The examples in the docstrings of the steps and the transforms are true."""

import doctest
import importlib

import pytest


@pytest.mark.parametrize(
    "module",
    [
        "vistx.steps.adapters.functions",
        "vistx.steps.effects",
        "vistx.steps.entry",
        "vistx.steps.params",
        "vistx.transforms._affine",
        "vistx.transforms._color",
        "vistx.transforms._fit",
        "vistx.transforms._layout",
        "vistx.transforms._video",
    ],
)
def test_the_examples_give_what_they_show(module):
    results = doctest.testmod(importlib.import_module(module))
    assert results.attempted
    assert not results.failed
