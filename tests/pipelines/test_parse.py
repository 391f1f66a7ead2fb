"""The oracle is Python itself: the same text, executed."""

import textwrap
import time
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import transforms as v1

from tests.helpers import assert_same, picture
from vistx import Pipeline, VistxError, limits, parse_python
from vistx.pipelines.parsing.parse import parse_field_value, read_pipelines, suggested_values

HEAD = """import math, torch, numpy as np
from PIL import Image
from torchvision import transforms as T
"""


def outputs(transform):
    results = []
    for seed in range(4):
        torch.manual_seed(seed)
        v1.transforms.random.seed(seed)
        results.append(transform(picture(40, 50)))
    return results


def assert_alike(pipeline, transform):
    written = {}
    exec(pipeline.to_python(), written)
    for way in (
        pipeline.build(),
        written["transform"],
        Pipeline.from_json(pipeline.to_json()).build(),
    ):
        for actual, expected in zip(outputs(way), outputs(transform), strict=True):
            assert_same(actual, expected)


def titles(text, **values):
    return {name: [s.title for s in p.steps] for name, p in parse_python(text, values).items()}


SCRIPTS = {
    "constants and arithmetic": """
        SIZE = 2 ** 4
        MEAN, STD = [x / 255 for x in (125.3, 123.0, 113.9)], (0.5,) * 3
        normalize = T.Normalize(MEAN, std=STD)
        t = T.Compose([T.Resize(int(SIZE / 0.875)), T.RandomCrop(math.floor(SIZE - 0.5), 2),
                       T.ToTensor(), normalize])
    """,
    "arrays": """
        stats = {"mean": np.array([125.0, 123.0, 113.0]) / 255, "std": torch.tensor([0.5, 0.25, 1])}
        t = T.Compose([T.ToTensor(), T.Normalize(**stats)])
    """,
    "lists": """
        steps = [T.RandomRotation(9)] * 2
        steps += [T.RandomVerticalFlip()]
        steps.append(T.ToTensor())
        steps.insert(0, T.Pad((1, 2)))
        t = T.Compose(steps[:-1] + [*steps[-1:], T.RandomErasing(1, value="random")])
        t.transforms.insert(1, T.RandAugment(2, 9))
    """,
    "enums": """
        t = T.Compose([
            T.Resize(30, T.InterpolationMode.BICUBIC), T.Resize(25, interpolation=Image.LANCZOS),
            T.Resize((20, 22), 0), T.AutoAugment(T.AutoAugmentPolicy.CIFAR10),
            T.PILToTensor(), T.ConvertImageDtype(torch.double),
        ])
    """,
    "containers": """
        t = T.Compose([
            T.RandomApply(torch.nn.ModuleList([T.ColorJitter(0.4, 0.4), T.GaussianBlur(3)]), p=0.8),
            T.RandomChoice([T.Compose([T.Pad(3), T.Grayscale(3)]), T.RandomPerspective()],
                           p=[1, 2]),
            T.Compose([T.RandomOrder([T.RandomSolarize(99), T.ElasticTransform(9.0)])]),
        ])
    """,
    "a function that is called": """
        def make(train, size=12, *, flip=True):
            steps = [T.Resize((size, size))]
            if train and flip:
                steps.append(T.RandomHorizontalFlip())
            else:
                steps.append(T.CenterCrop(5))
            return T.Compose(steps)
        t = make(True, size=20)
    """,
    "a settings class": """
        class CFG:
            size = 14
            crop = size - 2
        t = torch.nn.Sequential(T.Resize(CFG.size), T.CenterCrop(CFG.crop if CFG.size > 9 else 1))
    """,
    "v2 and vistx by other names": """
        import torchvision.transforms.v2 as tv
        from vistx.transforms import Letterbox as Box
        from torchvision.transforms.v2 import ToDtype, InterpolationMode as Mode
        t = tv.Compose([Box((30, 40), fill="border", interpolation=Mode.NEAREST), tv.ToImage(),
                        tv.RandomZoomOut(), ToDtype(torch.float, scale=True)])
    """,
    "a loop": """
        steps = []
        for side, fill in zip((1, 2), (9, 200)):
            steps.append(T.Pad(side, fill))
        t = T.Compose(steps)
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_gives_the_tensors_of_the_executed_text(name):
    text = HEAD + textwrap.dedent(SCRIPTS[name])
    exec(text, scope := {})
    ((found, pipeline),) = parse_python(text).items()
    assert (found, pipeline.not_run) == ("t", [])
    assert_alike(pipeline, scope["t"])
    assert parse_python(pipeline.to_python()) == {"transform": pipeline}


def test_a_v1_pipeline_stays_v1():
    (pipeline,) = parse_python("transforms.Compose([transforms.Resize(9)])").values()
    assert type(pipeline.build()) is v1.Compose
    assert type(pipeline.build().transforms[0]) is v1.Resize
    assert "v2" not in pipeline.to_python()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Compose([Resize(9)])", "v1.Resize"),
        ("v2.Compose([v2.Resize(9)])", "v2.Resize"),
        ("transforms.Compose([transforms.Resize(9), transforms.ToImage()])", "v2.Resize"),
        ("Compose([SmartResizePad(9)])", "vistx.SmartResizePad"),
        ("from torchvision.transforms.v2 import *\nCompose([Resize(9)])", "v2.Resize"),
        ("import torchvision as tv\nx = tv.transforms\nx.Compose([x.Resize(9)])", "v1.Resize"),
        ("A.Compose([A.Resize(9, 9)])", "A.Resize"),
        ("from albumentations import *\nCompose([Resize(9, 9)])", "A.Resize"),
        ("K.Compose([K.Resize(9, 9)])", "own"),
        ("import my_transforms as T\nT.Compose([T.Resize(9)])", "own"),
        ("class SmartResizePad: pass\nCompose([SmartResizePad(9)])", "own"),
        ("def Resize(n): return lambda x: x\nCompose([Resize(9)])", "own"),
    ],
)
def test_whose_class_a_name_means(text, expected):
    (pipeline,) = parse_python(text).values()
    assert pipeline.steps[0].to_dict()["transform"] == expected


def test_every_pipeline_of_a_script_is_found_and_named():
    text = """
        class Data(Dataset):
            def __init__(self, size=7):
                self.size = size
                self.augment = T.Compose([T.Pad(1)])
            def val_dataloader(self):
                return T.Compose([T.Resize(self.size)])

        def main():
            model = nn.Sequential(nn.Conv2d(3, 3, 3))
            to_pil = T.ToPILImage()
            with torch.no_grad():
                for epoch in range(100):
                    sets = {"train": T.Compose([T.RandomCrop(3)]),
                            "val": T.Compose([T.CenterCrop(3)])}
            mnist = MNIST(".", transform=T.ToTensor())

        if __name__ == "__main__":
            main()
    """
    assert titles(text) == {
        "train": ["RandomCrop"],
        "val": ["CenterCrop"],
        "mnist": ["ToTensor"],
        "augment": ["Pad"],
        "val_dataloader": ["Resize"],
    }


def test_an_open_condition_gives_a_pipeline_each_way():
    text = """
        def make(train=True):
            steps = [T.ToTensor()]
            if args.verbose:
                print("making")
            if train:
                steps.append(T.RandomHorizontalFlip())
            return T.Compose(steps)
    """
    assert titles(text) == {
        "make (if train)": ["ToTensor", "RandomHorizontalFlip"],
        "make (if not train)": ["ToTensor"],
    }
    assert titles(text, train=False) == {"make": ["ToTensor"]}


def test_conditions_on_one_name_exclude_each_other():
    text = """
        steps = []
        if mode == "a": steps.append(T.Pad(1))
        if mode == "b": steps.append(Cutout(3))
        t = T.Compose(steps + [T.ToTensor()])
    """
    assert list(titles(text).values()) == [
        ["Pad", "ToTensor"],
        ["Cutout", "ToTensor"],
        ["ToTensor"],
    ]


def test_a_name_that_is_left_open_is_a_field():
    text = HEAD + "t = T.Compose([T.Resize(int(args.size * 1.5)), T.Pad(cfg['pad']), T.ToTensor()])"
    pipeline = parse_python(text)["t"]
    assert pipeline.fields == ["args.size", "cfg['pad']"]
    assert [step.title for step in pipeline.steps] == ["Resize", "Pad", "ToTensor"]
    with pytest.raises(VistxError, match=r"args\.size, cfg\['pad'\]"):
        pipeline.build()
    exec(text, scope := {"args": SimpleNamespace(size=10), "cfg": {"pad": 2}})
    assert_alike(parse_python(text, {"args.size": 10, "cfg['pad']": 2})["t"], scope["t"])


@pytest.mark.parametrize(
    "setting",
    [
        "size = 32\nif args.large: size = 64",
        "size = load()",
        "size, other = load()",
        "def pick():\n  if args.large: return 64\n  return 32\nsize = pick()",
        "size = 1\nfor _ in data: size += 1",
    ],
)
def test_a_value_is_never_guessed(setting):
    text = f"{setting}\nt = T.Compose([T.Resize(size)])"
    assert parse_python(text)["t"].fields == ["size"]
    assert dict(parse_python(text, {"size": 5})["t"].steps[0].args)["size"] == 5


def test_options_suggest_their_defaults():
    text = "p.add_argument('-s', '--crop-size', default=224)\n"
    text += "p.add_argument('-x', dest='y', default='a')"
    assert {k: parse_field_value(v) for k, v in suggested_values(text).items()} == {
        "crop_size": 224,
        "y": "a",
    }


def test_an_own_step_keeps_its_place_and_nothing_is_run(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    text = f"{trap}\nt = T.Compose([T.Pad(1), lambda x: {trap}, Mine({trap}), "
    text += "T.Lambda(str), T.ToTensor()])"
    pipeline = parse_python(text)["t"]
    assert [step.title for step in pipeline.not_run] == ["lambda", "Mine", "Lambda"]
    assert "put your step here: Mine(open(" in pipeline.to_python()
    with pytest.warns(UserWarning, match=r"^(lambda x|Mine\(|T\.Lambda\()"):
        assert_alike(pipeline, v1.Compose([v1.Pad(1), v1.ToTensor()]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "    t = T.Compose([\n        T.Pad(1, padding_mode='edge'),\n# off\n    ])\n    u = 1",
        "t = T.Compose([T.Pad(1, padding_mode=\u2018edge\u2019)])\nu = \u201cx\u201d",
        "\ufeff```python\r\nt = T.Compose([\r\n"
        "\u00a0\u00a0T.Pad(1, padding_mode='edge')])\r\n```\r\n",
        ">>> t = T.Compose([\n...     T.Pad(1, padding_mode='edge')])",
        "!pip install torch\n%matplotlib inline\nt = T.Compose([T.Pad(1, padding_mode='edge')])",
        "u = 1\n        t = T.Compose([T.Pad(1, padding_mode='edge')])",
        "  't': T.Compose([T.Pad(1, padding_mode='edge')]),",
        "t = [T.Pad(1, padding_mode='edge')]",
    ],
)
def test_text_as_people_paste_it(text):
    assert parse_python(text) == parse_python("t = T.Compose([T.Pad(1, padding_mode='edge')])")


def test_lines_from_the_inside_of_a_compose():
    assert titles("  T.Pad(1),\n  Mine(),\n  T.ToTensor()") == {
        "transform": ["Pad", "Mine", "ToTensor"]
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\n  \nt = T.Compose([T.Pad(1) T.Pad(2)])", "line 3: invalid syntax"),
        ("  x = 1\n  t = T.Compose([T.Pad(1)", "line 2: .* never closed"),
        ("T.Compose([\nT.Pad(1, colour=3)])", "line 2: Pad: .*'colour'"),
        ("T.Compose([\n\nT.Resize(-1)])", "line 3: Resize: size.*-1"),
        ("T.Compose([T.ToTensor])", r"line 1: .*ToTensor\(\)"),
        ("T.Compose([224])", "line 1: .*step.*224"),
        ("n = 1 / 0\nT.Compose([T.Pad(n + 1)])", "line 1: division by zero"),
        ("print(1)", "found no"),
        ("T.Pad(9 ** 9 ** 9)", "line 1: .*power"),
        ("T.Compose([T.Pad(1)] * 10 ** 12)", "line 1: .*limit"),
        ("T.Compose([T.Pad(1)] * 65)", "line 1: .*64 steps"),
        ("s = []\nt = T.Compose(s)\ns.append(t)", "line 2: .*64 steps"),
        ("a = [1]\n" + "a = [a, a]\n" * 80 + "T.Compose(a)", "line 82: .*list"),
        ("a = [1]\n" + "a += a\n" * 80 + "T.Pad(a)", "limit"),
        (
            "a = range(60)\n"
            + "".join(f"{' ' * n}for _ in a:\n" for n in range(9))
            + " " * 9
            + "T",
            "found no",
        ),
        (
            "a = range(60)\n"
            + "".join(f"{' ' * n}for _ in a:\n" for n in range(9))
            + " " * 9
            + "T.Pad(1)",
            "operations",
        ),
        ("[" * 5000 + "]" * 5000, "nested"),
        ("x = " + "-" * 150 + "1", "line 1: .*nested"),
        ("x = 1" + "+1" * 100_000, "nested"),
        ("#" * (limits.LOCAL.paste_characters + 1), "characters"),
        ("x = 1\0", "null"),
    ],
    ids=lambda value: value[:24].replace("\0", ""),
)
def test_errors_name_their_line_or_limit(text, message):
    with pytest.raises(VistxError, match=message):
        parse_python(text)


def test_classes_that_define_classes_without_end_soon_reach_the_limit():
    text = """
        class C:
            def __init__(self):
                class C(C):
                    def method(self): pass
    """
    start = time.process_time()
    with pytest.raises(VistxError, match="60,000 operations"):
        read_pipelines(text, {}, limits.Limits(paste_operations=60_000))
    assert time.process_time() - start < 20  # a search through all classes takes far longer


def test_a_bad_step_costs_no_other_pipeline():
    found = parse_python("a = T.Compose([T.Pad(1, wrong=2)])\nb = T.Compose([T.Pad(1)])")
    assert "line 1" in found["a"].not_run[0].note
    assert not found["b"].not_run


def test_another_modules_class_is_not_torchvisions():
    (pipeline,) = parse_python("transforms.Compose([utils.GaussianBlur(1), T.Pad(1)])").values()
    assert [step.code for step in pipeline.not_run] == ["utils.GaussianBlur(1)"]


def test_dicts_and_lists_are_changed_in_place():
    text = "c = {'n': 1}\nc.update(n=3)\ns = [T.Pad(c['n']), T.Pad(9)]\ndel s[1]\nT.Compose(s)"
    assert parse_python(text) == parse_python("T.Compose([T.Pad(3)])")
    (pipeline,) = parse_python(text.replace("n=3", "other")).values()
    assert pipeline.fields == ["c['n']"]


def test_a_limit_counts_only_where_a_step_needs_the_value():
    assert titles("big = [0] * 10 ** 12, 9 ** 9 ** 9\nt = T.Compose([T.Pad(1)])") == {"t": ["Pad"]}


ATOMS = st.sampled_from(
    ["1", "-2.5", "None", "'a'", "x", "x.y", "T.Pad", "[]", "{}", "f", "...", "b''"]
)
FORMS = [
    *("[{}, {}]", "({}, *{})", "{{{}: {}}}", "({} + {})", "({} * {})", "({})[{}]", "({})[{}:]"),
    *(
        "({})({})",
        "({} if {} else 0)",
        "({} or {})",
        "({} in {})",
        "[{} for x in {}]",
        "max({}, {})",
    ),
    *("T.Compose([{}, {}])", "T.Pad({}, **{})", "T.RandomApply({}, {})", "({}).extend({})"),
    *("(lambda x={}: {})", "T.Normalize({}, np.array({}))", "T.RandomChoice([T.Pad({})], {})"),
]
EXPRESSIONS = st.recursive(
    ATOMS, lambda e: st.builds(str.format, st.sampled_from(FORMS), e, e), max_leaves=8
)


@given(st.lists(EXPRESSIONS, min_size=3, max_size=3))
def test_any_code_gives_pipelines_that_save_or_a_clear_error(parts):
    text = "x = {}\ndef f(a=x): return {}\nt = T.Compose([T.Pad(x), {}])".format(*parts)
    try:
        pipelines = parse_python(text)
    except VistxError as error:
        pipelines = {}
        assert "line " in str(error) or "found no" in str(error)  # noqa: PT017
    for pipeline in pipelines.values():
        assert Pipeline.from_json(pipeline.to_json()) == pipeline


def test_a_case_is_taken_only_if_its_guard_holds():
    text = """
match size:
    case _ if size > 64:
        t = T.Compose([T.Resize(64)])
    case _:
        t = T.Compose([T.Pad(4)])
"""
    assert titles(text, size=32) == {"t": ["Pad"]}
    assert titles(text, size=128) == {"t": ["Resize"]}


@pytest.mark.parametrize(
    "loop",
    [
        "while len(steps) < 4:",
        "for size in [1, 2, 3]:\n    if size == 2: continue",
        "for size in [1, 2, 3]:\n    if size == 2: break",
    ],
)
def test_the_steps_of_a_loop_whose_rounds_are_not_counted_stay_text(loop):
    text = f"steps = [T.Resize(8)]\n{loop}\n    steps.append(T.Pad(1))\nt = T.Compose(steps)"
    pipeline = parse_python(text)["t"]
    assert len(pipeline.steps) == 2
    assert [step.code for step in pipeline.not_run] == [loop.splitlines()[0] + " ..."]


@pytest.mark.parametrize("call", ["round(1.26, ndigits=1)", "sum([1, 2], start=5)"])
def test_a_call_is_not_computed_without_its_keywords(call):
    assert parse_python(f"t = T.Compose([T.RandomRotation({call})])")["t"].fields == [call]


@pytest.mark.parametrize("half", ["torch.tensor(0.5)", "np.array([0.5])"])
def test_an_array_of_one_number_is_broadcast(half):
    text = f"{HEAD}t = T.Compose([T.Normalize({half} * np.array([1, 2, 3]), [1, 1, 1])])"
    (step,) = parse_python(text)["t"].steps
    assert dict(step.args)["mean"] == (0.5, 1.0, 1.5)


def test_the_branch_for_real_data_is_not_taken_for_fake_data():
    text = "is_real = not args.dummy\nif is_real:\n    t = T.Compose([T.Resize(8)])"
    assert parse_python(text)["t"].purpose == "images"


@pytest.mark.parametrize("earlier", ["", "n = 3"])
@pytest.mark.parametrize(("size", "expected"), [(32, "Pad"), (128, "Resize")])
def test_a_guard_sees_the_name_that_its_case_captures(earlier, size, expected):
    text = f"""
{earlier}
match {size}:
    case n if n > 64:
        t = T.Compose([T.Resize(n)])
    case _:
        t = T.Compose([T.Pad(4)])
"""
    assert titles(text) == {"t": [expected]}


def test_the_break_of_an_inner_loop_leaves_the_outer_loop_counted():
    text = """
steps = []
for size in [1, 2]:
    for file in files:
        if file:
            break
    steps.append(T.Pad(size))
t = T.Compose(steps)
"""
    assert titles(text) == {"t": ["Pad", "Pad"]}
