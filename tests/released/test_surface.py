"""What the first release offered stays. The files beside this one were written by that release."""

import json
from pathlib import Path

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

import vistx
from tests.helpers import assert_same, picture, write_images
from tests.released import surface
from vistx.cli import main
from vistx.rules.registry import RULES

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface.json").read_text())
NAMES = surface.names()


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_public_name_takes_the_calls_that_it_took(name):
    old, new = RELEASED["names"][name], NAMES[name]
    if old is not None:
        needed = {each[0] for each in old if each[2] == "-"}  # these may have become optional
        new = [[*each[:2], "-"] if each[0] in needed else each for each in new]
        positional = [each for each in old if each[1] != "KEYWORD_ONLY"]
        assert new[: len(positional)] == positional
        assert [each for each in old if each not in new] == []
        assert [each for each in new if each not in old and each[2] == "-"] == []


def test_commands_and_flags():
    commands = surface.commands()
    for name, flags in RELEASED["commands"].items():
        for flag, count in flags.items():  # an argument that was needed may have become optional
            assert commands[name][flag] in (count, "?" if count is None else count)


def test_the_codes_of_findings():
    assert RELEASED["codes"].items() <= {code: rule.level for code, rule in RULES.items()}.items()


@pytest.mark.parametrize("name", RELEASED["steps"])
def test_a_step_is_read_and_written_with_the_same_arguments(name):
    step = {"transform": name, "args": RELEASED["steps"][name], "enabled": True}
    document = {"version": 1, "input": "pil", "steps": [step]}
    written = vistx.Pipeline.from_json(json.dumps(document)).to_json()
    assert json.loads(written) == document | {"version": 2}


def test_a_saved_pipeline_opens_whole():
    text = (HERE / "pipeline.json").read_text()
    pipeline = vistx.Pipeline.from_json(text)
    assert json.loads(pipeline.to_json()) == json.loads(text) | {"version": 2}
    torch.manual_seed(3)
    expected = v1.Compose([v1.RandomResizedCrop(40), v1.Pad(2), v1.ToTensor()])(picture(50, 60))
    assert_same(vistx.trace(pipeline.build(), picture(50, 60), 3).output, expected)


def test_the_attributes_of_results(tmp_path):
    steps = [v2.RandomApply([v2.Pad(1)], 1), v2.ToImage(), v2.ToDtype(torch.float32, True)]
    transform = v2.Compose([*steps, v2.Normalize([0.5], [0.25]), v2.RandomCrop(4)])
    container, *_, crop = vistx.trace(transform, picture(4, 6)).steps
    assert (container.inner[0].name, container.inner[0].step) == ("Pad", steps[0].transforms[0])
    assert (crop.output.shape, crop.mask.shape, crop.axes) == ((3, 4, 4), (4, 4), "CHW")
    assert (crop.error, crop.zoom, crop.is_random) == (None, (1, 1), True)
    assert (crop.normalizations, set(crop.draws)) == (
        (((0.5,), (0.25,)),),
        {"top", "left", "height", "width", "padding"},
    )

    images = vistx.load_images(write_images(tmp_path, {"a/b.png": (4, 6)}))
    assert (images.names, images.sizes, images.labels) == (["a/b.png"], [(4, 6)], ["a"])
    assert (images.paths, images.skipped) == ([str(tmp_path / "a/b.png")], [])


def test_the_keys_that_commands_print_as_json(tmp_path, capsys):
    folder = str(write_images(tmp_path, {"a.png": (4, 6), "b.png": (5, 6)}))
    main(["check", folder, "--json", "--workers", "0"])
    checked = json.loads(capsys.readouterr().out)
    main(["plan", folder, "--json"])
    planned = json.loads(capsys.readouterr().out)
    for printed, keys in [
        (checked, "findings not_run"),
        (checked["findings"][0], "code severity pipeline step positions message fix images"),
        (planned, "images batch_size max_pixels multiple seed strategies"),
        (planned["strategies"], "sequential random aspect area sorted tight"),
        (planned["strategies"]["tight"], "waste batches largest_batch_mb oversized"),
    ]:
        assert set(keys.split()) <= printed.keys()
