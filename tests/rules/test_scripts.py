"""Scripts are judged by what their pipelines take, and by what they are for."""

import json
import shlex

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

import vistx
from tests.helpers import noise, numbers_in, picture, write_images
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
        ("gt_transform = T.Compose([T.Resize(9), T.ToTensor()])", "labels"),
        ("data = Own(target_transform=T.Compose([T.ToTensor()]))", "labels"),
        (f"tail = T.Compose([{NORMAL}])", "floats"),
        ("base = T.Compose([T.Pad(99)])\nt = T.Compose([base, T.CenterCrop(40), t])", "a part"),
        (
            "class D:\n def __init__(self, on):\n  if not on: self.t = T.Compose([f])\nD(True)",
            "line 7",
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
    with pytest.warns(UserWarning, match="line 2"):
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
    assert -3 in numbers_in(fix_of("fill-range", v1.Compose(steps), [picture(30, 30)]).message)
    after = vistx.diagnose(v1.Compose([steps[0], steps[2], steps[1]]), [picture(30, 30)])
    assert "fill-range" not in [each.code for each in after]


def write_awkward_files(folder):
    """A photo on its side, a cut-out and a 16-bit scan."""
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    picture(40, 60).save(folder / "turned.jpg", exif=exif)
    cut_out = picture(40, 60)
    cut_out.putalpha(PIL.Image.linear_gradient("L").resize((60, 40)))
    cut_out.save(folder / "clear.png")
    deep = np.linspace(0, 65535, 2400).astype(np.uint16).reshape(40, 60)
    PIL.Image.fromarray(deep).save(folder / "deep.png")


@pytest.mark.parametrize(
    ("loading", "codes"),
    [
        ("x = Image.open(path)", "alpha-dropped depth-clipped exif-ignored"),
        ("x = ImageOps.exif_transpose(Image.open(path))", "alpha-dropped depth-clipped"),
        ("x = decode_image(path, apply_exif_orientation=True)", "alpha-dropped depth-clipped"),
        (
            "x = Image.open(path), cv2.imread(mask_path, 0)",
            "alpha-dropped depth-clipped exif-ignored",
        ),
        ("x = cv2.imread(path)", "alpha-dropped"),
        ("from cv2 import imread as read\nx = read(path, 0)", "alpha-dropped"),
        ("x = cv2.imread(path, cv2.IMREAD_UNCHANGED)", "exif-ignored"),
        ("data = datasets.ImageFolder('x', t, loader=vistx.read_image)", ""),
        ("from mine import load\ndata = datasets.ImageFolder('x', t, loader=load)", ""),
        (
            "data = datasets.ImageFolder('x', t)\nlogo = cv2.imread(path)",
            "alpha-dropped depth-clipped exif-ignored",
        ),
    ],
)
def test_a_folder_is_judged_by_how_the_script_reads_files(loading, codes, tmp_path):
    write_awkward_files(tmp_path)
    [pipeline] = vistx.parse_python(f"{HEAD}t = T.Compose([T.ToTensor()])\n{loading}").values()
    saved = vistx.Pipeline.from_json(pipeline.to_json())
    found = [each.code for each in vistx.diagnose(saved, tmp_path) if each.severity != "note"]
    assert sorted(found) == codes.split()


NEAREST = "T.Resize(9, T.InterpolationMode.NEAREST)"


@pytest.mark.parametrize(
    "other",
    [
        f"seg_tf = T.Compose([{NEAREST}, T.PILToTensor()])",
        f"val_seg = T.Compose([{NEAREST}, T.ToTensor()])",
        "transform_y = T.Compose([T.ToTensor()])",
        "style = T.Compose([T.Resize(9), T.ToTensor()])",
        "if args.plain: x = T.Compose([T.ToTensor()])",
    ],
)
def test_two_pipelines_are_not_twins_for_being_two(check, other):
    assert check(f"x = T.Compose([T.ToTensor(), {NORMAL}])\n{other}", "--strict")[:2] == (0, [])


def test_twins_may_be_for_pictures_of_masks(check):
    script = (
        f"mask_train = T.Compose([T.ToTensor(), {NORMAL}])\nmask_val = T.Compose([T.ToTensor()])\n"
    )
    script += "for each in mask_train, mask_val: datasets.ImageFolder('x', transform=each)"
    assert check(script)[1] == ["train-val-mismatch"]


def test_two_that_datasets_are_given_are_twins(check):
    script = f"a = Mine(transform=T.Compose([T.ToTensor(), {NORMAL}]))\n"
    script += "b = Mine(transform=T.Compose([T.ToTensor()]))"
    assert check(script)[1] == ["train-val-mismatch"]


@pytest.mark.parametrize(
    ("script", "is_named"),
    [
        ("if args.aug: train_tf = GOOD\nelse: train_tf = BARE\nval_tf = GOOD", True),
        ("if args.aug: train_tf = BARE\nelse: train_tf = GOOD\nval_tf = GOOD", True),
        ("train_tf = GOOD\ntrain_tf_strong = BARE\nval_tf = GOOD", True),
        ("cifar_train = GOOD\nmnist_train = BARE\ncifar_val = GOOD", False),
        ("if d == 'a': train = GOOD; val = GOOD\nelse: train = BARE; val = BARE", False),
    ],
)
def test_each_training_branch_is_held_against_its_validation(check, script, is_named):
    script = script.replace("GOOD", f"T.Compose([T.ToTensor(), {NORMAL}])")
    codes = check(script.replace("BARE", "T.Compose([T.ToTensor()])"))[1]
    assert codes == ["train-val-mismatch"] * is_named


@pytest.mark.parametrize("condition", ["args.dummy", "cfg.data == 'fake'"])
def test_a_branch_for_made_up_data_is_listed_and_not_judged(check, condition):
    script = f"""
if {condition}:
    train = datasets.FakeData(9, (3, 8, 8), 2, T.Compose([T.ToTensor()]))
else:
    train = datasets.ImageFolder('x', T.Compose([T.ToTensor(), {NORMAL}]))
val = datasets.ImageFolder('y', T.Compose([T.ToTensor(), {NORMAL}]))
"""
    status, codes, remarks = check(script, "--strict")
    assert (status, codes) == (0, [])
    assert "made-up" in remarks


def test_the_branch_that_runs_without_options_comes_first():
    script = """
p.add_argument('--big', action='store_true')
p.add_argument('--kind', default='b')
size = 0
if args.big: t = T.Compose([T.Pad(1)])
elif args.kind == 'a': t = T.Compose([T.Pad(2)])
elif args.kind == 'b': t = T.Compose([T.Pad(3)])
else: t = T.Compose([T.Pad(4)])
"""
    paddings = [each.build().transforms[0].padding for each in vistx.parse_python(script).values()]
    assert (paddings[0], sorted(paddings)) == (3, [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("option", "size"),
    [
        ("default='32'", "int(args.size)"),
        ("default='32', type=int", "args.size"),
        ("default='(32, 32)', type=eval", "args.size"),
        ("default='32,32'", "tuple(map(int, args.size.split(',')))"),
        ("default='32.0'", "int(float(args.size))"),
        ("default='32x32'", "[int(side) for side in args.size.split('x')]"),
    ],
)
def test_a_default_that_is_text_is_read_as_the_script_reads_it(check, option, size):
    script = f"p.add_argument('--size', {option})\nt = T.Compose([T.Resize({size}), T.ToTensor()])"
    flags = check(script)[2].partition("give it ")[2].rpartition(", or use")[0]
    assert check(script, *shlex.split(flags)) == (0, [], "")
