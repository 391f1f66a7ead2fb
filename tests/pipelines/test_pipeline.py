import inspect
import json
import pickle
import re
from dataclasses import replace

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests.helpers import assert_same, noise, picture
from tests.labelled import scene, skip_where_sanitizing_fails
from vistx import Pipeline, VistxError, transforms
from vistx._compat import tree_leaves
from vistx.limits import LOCAL
from vistx.pipelines.pipeline import parse_lenient, problems_of
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.steps.catalog import CATALOG

VERSION_1 = """{
  "version": 1,
  "input": "pil",
  "steps": [
    {"transform": "vistx.PadToMultiple", "args": {"multiple": 8, "fill": [1, 2, 3], \
"padding_mode": "constant", "position": "top-left"}, "enabled": true},
    {"transform": "v2.CenterCrop", "args": {"size": 2}, "enabled": false}
  ]
}
"""


def document(*steps, **fields):
    return json.dumps({"version": 1, "steps": steps} | fields)


def spelled(transform):
    """Newer torchvision spells its default interpolation as a string."""
    return repr(transform).lower().replace("interpolationmode.", "")


def run(transform, *inputs):
    torch.manual_seed(3)
    return tree_leaves(transform(*inputs))


def test_a_version_1_file_opens_whole():
    pipeline = Pipeline.from_json(VERSION_1)
    assert json.loads(pipeline.to_json()) == json.loads(VERSION_1) | {"version": 2}
    assert_same(pipeline.build()(picture(5, 8)), v2.Pad([0, 0, 0, 3], (1, 2, 3))(picture(5, 8)))


def test_a_seed_is_saved():
    seeded = replace(Pipeline.from_json(VERSION_1), seed=7)
    assert json.loads(seeded.to_json()) == json.loads(VERSION_1) | {"version": 2, "seed": 7}
    assert Pipeline.from_json(seeded.to_json()) == seeded


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_editors(encoding):
    text = VERSION_1.replace("\n", "\r\n")
    expected = Pipeline.from_json(VERSION_1)
    assert (
        Pipeline.from_json(text.encode(encoding)) == Pipeline.from_json("\ufeff" + text) == expected
    )


@pytest.mark.parametrize("name", PRESETS)
def test_presets_survive_json_pickle_and_python(name):
    pipeline = PRESETS[name]
    assert (
        Pipeline.from_json(pipeline.to_json()) == pickle.loads(pickle.dumps(pipeline)) == pipeline
    )
    skip_where_sanitizing_fails(name)
    inputs, scope = (noise(12, 30, 40, 3),) if pipeline.input == "clip" else scene(90, 400), {}
    exec(pipeline.to_python(), scope)
    for written, built in zip(
        run(scope["transform"], *inputs), run(pipeline.build(), *inputs), strict=True
    ):
        assert_same(written, built)


def test_small_objects_is_what_people_write():
    steps = [
        v2.RandomAffine((-5, 5), translate=(0, 0.1), scale=(1, 1.1), shear=(0, 5), fill=0),
        transforms.SmartResizePad(256),
        v2.RandomInvert(p=1),
        v2.CenterCrop(224),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    image = picture(58, 96)
    for name, by_hand in [("", steps), (" (validation)", steps[:4] + steps[5:])]:
        preset = PRESETS["Small objects" + name].build()
        assert list(map(type, preset.transforms)) == list(map(type, by_hand))
        assert_same(*run(preset, image), *run(v2.Compose(by_hand), image))


@pytest.mark.parametrize("name", CATALOG)
@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
def test_every_entry_builds_and_writes_itself(name):
    pipeline = Pipeline((Step.of(name),))
    assert CATALOG[name].params.keys() <= inspect.signature(CATALOG[name].cls).parameters.keys()
    assert Pipeline.from_json(pipeline.to_json()) == pipeline
    scope = {}
    exec(pipeline.to_python(), scope)
    assert spelled(scope["transform"]) == spelled(pipeline.build())


def test_every_vistx_transform_is_in_the_catalog():
    assert {f"vistx.{name}" for name in transforms.__all__} <= CATALOG.keys()


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("v2.Pda", {}, r"v2\.Pad\b.*'v2\.Pda'"),
        ("os.system", {}, r"transform.*'os\.system'"),
        ("v2.Pad", {"pading": 3}, "args.*'pading'"),
        ("v2.Pad", {"padding": [1, 2, 3]}, r"\(left, top, right, bottom\)"),
        ("v2.Pad", {"padding": 1.5}, r"padding.*whole.*1\.5"),
        ("v2.Pad", {"padding": True}, "padding.*True"),
        ("v2.Pad", {"fill": "border"}, "fill"),
        ("v2.Pad", {"padding_mode": ["edge"]}, "'reflect'"),
        ("v2.Resize", {"size": 0}, r"size.*\b1\b.*\b0"),
        ("v2.Resize", {"size": None}, "size.*nothing"),
        ("v2.Resize", {"antialias": "yes"}, "antialias.*'yes'"),
        ("v2.RandomInvert", {"p": float("nan")}, r"\bp\b.*nan"),
        ("v2.RandomRotation", {"degrees": [5, -5]}, r"degrees.*min.*\[5, -5\]"),
        ("v2.RandomRotation", {"degrees": -5}, "degrees.*positive"),
        ("v2.Normalize", {"std": [1, 0, 1]}, "std"),
        ("vistx.PadDimensions", {"dimension_sizes": 4}, "dimension_sizes.*4"),
    ],
)
def test_a_bad_step_is_named_and_the_rest_can_be_salvaged(name, args, message):
    defaults = dict(Step.of(name).args) if name in CATALOG else {}
    text = document({"transform": "vistx.Invert"}, {"transform": name, "args": defaults | args})
    with pytest.raises(VistxError, match=f"step 2: .*{message}"):
        Pipeline.from_json(text)
    pipeline = parse_lenient(text, {}, LOCAL)
    assert (pipeline.enabled_steps, list(problems_of(pipeline))) == (
        (Step.of("vistx.Invert"),),
        [1],
    )
    assert json.dumps(pipeline.steps[1].to_dict()) in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "JSON.*line 1"),
        (b"\x89PNG", "JSON.*0x89"),
        ("[" * 100_000, "nested"),
        ("[]", '"version".*None'),
        ('{"version": 1, "steps": [], "steps": []}', "'steps'.*2"),
        (document(version=3, extra=1), "version 3.*2"),
        (document(version=2, seed=-1), "seed.*-1"),
        (document(steps={}), r"steps.*\{\}"),
        (document(input="video"), "'clip'"),
        (document(*[{}] * (LOCAL.steps + 1)), "64 steps.*65"),
        (" " * (LOCAL.pipeline_bytes + 1), "1,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_documents(text, message):
    with pytest.raises(VistxError, match=message):
        Pipeline.from_json(text)


@pytest.mark.parametrize("name", CATALOG)
@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
def test_an_argument_that_is_left_out_takes_the_constructors_default(name):
    signature = inspect.signature(CATALOG[name].cls).parameters
    full = Step.of(name)
    arguments = full.arguments() | {"transforms": [step.build() for step in full.inner]}
    needed = [key for key, _ in full.args if signature[key].default is inspect.Parameter.empty]
    needed += ["max_size"] * name.endswith("MaxSize")  # this or max_size_hw
    short = Step.from_args(name, {key: dict(full.args)[key] for key in needed})
    assert spelled(short.build()) == spelled(
        full.entry.cls(**{key: arguments[key] for key in needed})
    )


def test_a_file_with_nested_and_own_steps_opens_whole_and_its_code_stays_a_comment():
    own = {"transform": "own", "args": {"code": "Mine()\nraise\rSystemExit", "token": "gone"}}
    inner = [{"transform": "v1.Pad", "args": {"padding": 1}}, own]
    text = document({"transform": "v1.RandomApply", "args": {"transforms": inner, "p": 1}})
    pipeline = Pipeline.from_json(text)
    assert Pipeline.from_json(pipeline.to_json()) == pipeline
    assert [step.title for step in pipeline.not_run] == ["Mine"]
    exec(pipeline.to_python(), scope := {})
    assert scope["transform"](picture(2, 2)).size == (4, 4)


def test_steps_inside_containers_count_towards_the_limit():
    step = {"transform": "v2.Identity"}
    for _ in range(LOCAL.steps):
        step = {"transform": "v2.Compose", "args": {"transforms": [step]}}
    with pytest.raises(VistxError, match=r"64 steps.*65"):
        Pipeline.from_json(document(step))


@pytest.mark.parametrize("api", [v1, v2])
def test_the_catalog_has_every_image_transform_with_all_its_arguments(api):
    others = "Transform|Lambda|Linear|Mode$|Policy|BoundingBox|KeyPoints|IoU|CutMix|MixUp"
    classes = [
        cls
        for name, cls in vars(api).items()
        if isinstance(cls, type) and (name == "ElasticTransform" or not re.search(others, name))
    ]
    entries = {entry.cls: entry for entry in CATALOG.values()}
    for cls in classes:
        assert entries[cls].params.keys() == inspect.signature(cls).parameters.keys()
