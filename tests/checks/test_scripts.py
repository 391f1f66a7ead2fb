"""Scripts are judged by what their pipelines take, and by what they are for."""

import json
import shlex

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

import vistx
from tests.helpers import noise, picture, write_images
from vistx.cli import main

HEAD = "import torch, timm\nfrom torchvision import datasets, transforms as T\n"
HEAD += "from torchvision.transforms import v2\n"
NORMAL = "T.Normalize([0.5] * 3, [0.5] * 3)"
FLOATS = f"t = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.{NORMAL[2:]}])\n"


@pytest.fixture
def check(tmp_path, capsys):
    folder = write_images(tmp_path / "data", {"a.png": (40, 40)})
    picture(40, 40).save(folder / "b.png")

    def check(script, *flags):
        (tmp_path / "train.py").write_text(HEAD + script)
        given = ["check", folder, "--transform", tmp_path / "train.py", "--json", *flags]
        status, (out, remarks) = main(list(map(str, given))), capsys.readouterr()
        found = json.loads(out)["findings"] if out else []
        return status, [x["code"] for x in found if x["severity"] != "note"], remarks

    return check


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        (f"t = T.Compose([T.ToPILImage(), T.Resize(32), T.ToTensor(), {NORMAL}])", "array"),
        (FLOATS + "x = t(decode_image(path))", "tensor"),
        (FLOATS + "x = t(decode_image(path, mode='RGB'))", "rgb tensor"),
        ("t = T.Compose([T.Resize(32), T.ToTensor()])", "pil"),
    ],
)
def test_a_pipeline_is_fed_what_it_takes(check, script, kind):
    [pipeline] = vistx.parse_python(HEAD + script).values()
    assert vistx.Pipeline.from_json(pipeline.to_json()).input == pipeline.input == kind
    assert check(script, "--strict") == (0, [], "")


def test_the_flag_and_a_known_dataset_outrank_the_steps(check):
    assert "step-failed" in check(FLOATS, "--input", "pil")[1]
    assert "step-failed" in check(FLOATS + "data = datasets.ImageFolder('x', t)")[1]
    assert check("t = T.Compose([T.ToPILImage()])", "--input", "tensor")[:2] == (0, [])


@pytest.mark.parametrize(
    ("rest", "remark"),
    [
        ("gt_transform = T.Compose([T.Resize(9), T.ToTensor()])", "it is for labels"),
        ("data = Own(target_transform=T.Compose([T.ToTensor()]))", "it is for labels"),
        (f"tail = T.Compose([{NORMAL}])", "it starts on floats"),
        ("base = T.Compose([T.Pad(99)])\nt = T.Compose([base, T.CenterCrop(40), t])", "a part"),
        (
            "class D:\n def __init__(self, on):\n  if not on: self.t = T.Compose([f])\nD(True)",
            "line 7 is passed over: the script as it stands never gets there",
        ),
    ],
)
def test_what_is_not_for_the_input_is_listed_and_not_judged(check, rest, remark):
    status, codes, remarks = check(f"t = T.Compose([T.ToTensor(), {NORMAL}])\n{rest}", "--strict")
    assert (status, codes) == (0, [])
    assert remark in remarks


@pytest.mark.parametrize(
    "script",
    [
        f"t = T.Compose([T.Lambda(f), {NORMAL}, T.ToTensor()])",
        "t = timm.data.create_transform(224)",
        "t = weights.transforms()",
        "if wanted: t = PairCompose([PairCrop(9), PairToTensor()])",
        "steps = []\nfor size in cfg.sizes: steps.append(T.Resize(size))\nt = T.Compose(steps)",
        "steps = []\nfor _ in range(65): steps.append(T.Pad(1))\nt = T.Compose(steps)",
    ],
)
def test_what_cannot_be_read_is_said_and_fails_a_strict_check(check, script):
    assert check(script, "--strict")[:2] == (1, ["not-checked"])


@pytest.mark.parametrize(
    "use",
    ["val = {}\nMine(transform=val)", "invoice = {}\ndatasets.ImageFolder('x', transform=invoice)"],
)
def test_a_forgotten_to_tensor_is_not_passed_over(check, use):
    script = "t = T.Compose([T.ToTensor()])\n" + use.format(f"T.Compose([{NORMAL}])")
    assert check(script)[:2] == (1, ["step-failed"])


def test_parse_python_gives_the_pipelines_that_it_can_read():
    script = (
        "x = get_transform(True)\nif False: t = T.Compose([f])\nelse: t = T.Compose([T.Pad(1)])"
    )
    with pytest.warns(UserWarning, match="is left out"):
        assert list(vistx.parse_python(script)) == ["t"]


def test_each_function_s_pipelines_are_held_against_each_other(check):
    script = "".join(
        f"def get_{n}():\n transform_labeled = T.Compose([T.Pad(0), {steps}])\n"
        f" transform_val = T.Compose([{steps}])\n"
        for n, steps in enumerate(["T.ToTensor()", f"T.ToTensor(), {NORMAL}"])
    )
    assert check(script, "--strict") == (0, [], "")


def test_the_flags_that_are_suggested_can_be_pasted(check):
    script = "p.add_argument('--scale', default=(0.4, 1.0))\n"
    script += "t = T.Compose([T.RandomResizedCrop(32, args.scale)])"
    flags = check(script)[2].partition("give it ")[2].rpartition(", or use")[0]
    assert shlex.split(flags) == ["--set", "args.scale=(0.4, 1.0)"]
    assert check(script, *shlex.split(flags))[0] == 0


def fix_of(code, *arguments):
    [finding] = (each for each in vistx.diagnose(*arguments) if each.code == code)
    return finding


def test_albumentations_is_advised_its_own_steps():
    import albumentations as A

    from vistx.models.unet import UNet

    images = [np.array(picture(40, 90))]
    squashed = fix_of("aspect-distorted", A.Compose([A.Resize(64, 64)]), images)
    odd = fix_of("size-multiple", A.Compose([A.Normalize(), A.ToTensorV2()]), images, UNet())
    assert "A.LongestMaxSize" in squashed.fix
    assert "vistx" not in squashed.fix + odd.fix
    assert squashed.fixed is odd.fixed is None
    step = eval(odd.fix.removeprefix("End the pipeline with ").removesuffix("."), {"A": A})
    assert step(image=images[0])["image"].shape == (40, 96, 3)


def test_floats_that_pass_through_a_scaling_step_are_told_to_be_divided():
    steps = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.5])]
    assert "Divide by 255" in fix_of("value-range", v2.Compose(steps), [noise(3, 9, 9).float()]).fix


def test_a_normalised_fill_that_is_normalised_again():
    steps = [v1.ToTensor(), v1.Pad(8, fill=-1), v1.Normalize(0.5, 0.5)]
    assert "makes that -3" in fix_of("fill-range", v1.Compose(steps), [picture(30, 30)]).message
    after = vistx.diagnose(v1.Compose([steps[0], steps[2], steps[1]]), [picture(30, 30)])
    assert "fill-range" not in [each.code for each in after]
