import json

import pytest

from vistx import Pipeline, VistxError
from vistx.pipelines.pipeline import INPUTS, LOADER_CONCERNS
from vistx.pipelines.step import CustomStep


def read(*steps, **keys):
    return Pipeline.from_json(json.dumps({"version": 2, "steps": steps} | keys))


def test_the_format_has_the_words_that_a_pipeline_takes():
    for name in INPUTS:
        pipeline = read(input=name, loader_handles=LOADER_CONCERNS)
        assert (pipeline.input, pipeline.loader_handles) == (name, LOADER_CONCERNS)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sed": 1}, "seed.*'sed'"),
        ({"seed": "1"}, "^seed.*'1'$"),
        ({"seed": True}, "^seed.*True$"),
        ({"seed": 1.0}, r"^seed.*1\.0$"),
        ({"input": None}, "^input.*None$"),
        ({"loader_handles": "depth"}, "^loader_handles.*'depth'$"),
        ({"loader_handles": ["depth", "gamma"]}, "^loader_handles.*'gamma'"),
    ],
)
def test_a_bad_key_of_the_pipeline_is_named_with_its_value(keys, message):
    with pytest.raises(VistxError, match=message):
        read(**keys)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (7, "step.*7"),
        ({}, "transform.*nothing"),
        ({"transfrom": "v2.Identity"}, "'transfrom'"),
        ({"transform": "v2.Identity", "enabled": 0}, "enabled.*0"),
        ({"transform": "v2.Identity", "args": [5]}, r"args.*\[5\]"),
        ({"transform": "own", "args": {"code": 5}}, "code.*5"),
        ({"transform": "own", "args": {"code": "f", "needs": [5]}}, r"needs.*\[5\]"),
        ({"transform": "own", "args": {"code": "f", "name": "g"}}, "args.*'name'"),
    ],
)
def test_a_bad_key_of_a_step_is_named_with_its_value(step, message):
    with pytest.raises(VistxError, match=f"^step 2: .*{message}$"):
        read({"transform": "v2.Identity"}, step)


def test_any_text_and_any_seed_survive_json():
    step = CustomStep('"%s" %d \ud800', needs=("\ud800",), note="\n")
    pipeline = Pipeline((step,), seed=2**70, loader_handles=("depth",))
    assert Pipeline.from_json(pipeline.to_json()) == pipeline
