import json
import re
import sys
from importlib import metadata

import numpy as np
import pytest
import torch

import vistx
from tests.helpers import varied_sizes, write_images
from tests.released import surface
from vistx.batching.size_lists import read_size_list
from vistx.cli import main
from vistx.pipelines.step import Step

SIZES = {"a.png": (10, 20), "b.png": (30, 40), "c.png": (10, 20), "d.png": (30, 40)}


@pytest.fixture
def run(capsys):
    def run(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


def save_pipeline(folder, *steps):
    (folder / "pipeline.json").write_text(vistx.Pipeline(steps).to_json())
    return folder / "pipeline.json"


def test_plan_compares_the_strategies_on_a_folder(run, tmp_path):
    write_images(tmp_path, SIZES)
    (tmp_path / "empty.jpg").touch()
    status, out, err = run("plan", tmp_path, "--batch-size", 2)
    rows = {line.split()[0]: line.split()[1:3] for line in out.splitlines()[3:9]}
    assert status == 0
    assert rows["sequential"] == [f"{1 - 2800 / 4800:.1%}", "2"]
    assert rows["tight"] == ["0.0%", "2"]
    assert re.search(r"empty\.jpg.* empty", err)


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("height,width\n", "{0},{1}\n", "utf-8"),
        ("File;Width;Height\r\n", "é.png;{1};{0}\r\n", "utf-8-sig"),
        ('"file","height","width"\n', '"é, b.png",{0}.0,{1}.0\n', "cp1252"),
    ],
)
def test_a_size_list_gives_the_plan_of_the_library(run, tmp_path, head, row, encoding):
    sizes = varied_sizes(100)
    text = head + "".join(row.format(*size) for size in sizes)
    (tmp_path / "sizes.csv").write_bytes(text.encode(encoding))
    report = json.loads(run("plan", tmp_path / "sizes.csv", "--json", "--max-pixels", "2e5")[1])
    assert report["images"] == 100
    for name, found in report["strategies"].items():
        plan = vistx.plan_batches(sizes, max_pixels=200_000, strategy=name)
        assert (found["waste"], found["batches"]) == (plan.waste, len(plan))


@pytest.mark.parametrize("source", [".", "sizes.csv"])
def test_plan_takes_the_sizes_after_a_pipeline(run, tmp_path, source):
    write_images(tmp_path, SIZES)
    (tmp_path / "sizes.csv").write_text("height,width\n10,20\n30,40\n")
    pipeline = save_pipeline(tmp_path, Step.of("vistx.Letterbox", size=100))
    report = json.loads(run("plan", tmp_path / source, "--json", "--transform", pipeline)[1])
    assert report["strategies"]["random"]["waste"] == 0
    assert report["strategies"]["random"]["largest_batch_mb"] == pytest.approx(
        report["images"] * 3 * 100 * 100 * 4 / 1e6
    )


def test_plan_names_the_images_on_which_the_pipeline_fails(run, tmp_path):
    write_images(tmp_path, SIZES)
    pipeline = save_pipeline(tmp_path, Step.of("v2.RandomCrop", size=25))
    status, out, err = run("plan", tmp_path, "--transform", pipeline)
    assert (status, out.split(",")[0]) == (0, "2 images")
    assert "a.png" in err
    assert "b.png" not in err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10,20\n30,40\n", "header"),
        ("height,width\n10,20\n0,40\n", "line 3"),
        ("height,width\n1.000,20\n", "line 2"),
        ("height,width\n10,20,30\n", "2 columns"),
        ("name,height,width\na,10,20\nTotal,10,20\n", "line 3.*summary"),
    ],
)
def test_a_bad_size_list_is_refused_with_its_cause(run, tmp_path, text, cause):
    (tmp_path / "sizes.csv").write_text(text)
    status, out, err = run("plan", tmp_path / "sizes.csv")
    assert (status, out) == (2, "")
    assert re.search(cause, err)


def test_a_missing_folder_or_pipeline_is_named(run, tmp_path):
    assert "nowhere" in run("plan", tmp_path / "nowhere")[2]
    assert "none.json" in run("plan", tmp_path, "--transform", tmp_path / "none.json")[2]


def test_ui_loads_a_model_with_its_weights(run, tmp_path, monkeypatch):
    saved, launched = vistx.FCN(), []
    torch.save(saved.state_dict(), tmp_path / "w.pt")
    monkeypatch.setattr(
        "vistx.commands.ui.launch", lambda *arguments, **_: launched.append(arguments[2])
    )
    assert run("ui", "--model", "vistx:FCN", "--weights", tmp_path / "w.pt")[0] == 0
    assert torch.equal(launched[0].conv1.weight, saved.conv1.weight)
    assert "needs --model" in run("ui", "--weights", tmp_path / "w.pt")[2]


def test_a_size_list_as_numpy_saves_it(tmp_path):
    np.savetxt(tmp_path / "sizes.csv", [(120, 1300), (7, 45)], delimiter=",", header="height,width")
    assert read_size_list(tmp_path / "sizes.csv") == [(120, 1300), (7, 45)]


SCRIPT = """
import torchvision.transforms as T
raise SystemExit("training starts")
train = T.Compose([T.RandomCrop(args.size), T.ToTensor(), T.Normalize((0.5,), (0.5,))])
val = T.Compose([T.CenterCrop(20), T.ToTensor()])
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    write_images(tmp_path / "data", SIZES)
    (tmp_path / "train.py").write_text(SCRIPT, encoding="utf-8-sig")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_check_reads_a_script_without_running_it(run, project):
    status, out, _ = run(
        "check", "data", "--transform", "train.py", "--set", "args.size=25", "--json"
    )
    found = {(each["code"], each["pipeline"]): each for each in json.loads(out)["findings"]}
    assert status == 1
    assert found["step-failed", "train"]["images"] == ["a.png", "c.png"]
    assert {("silent-pad", "val"), ("train-val-mismatch", "val")} <= found.keys()
    assert "--set args.size=" in run("check", "data", "--transform", "train.py")[2]
    assert "only train, val" in run("check", "data", "--transform", "train.py:other")[2]


def test_check_fails_on_warnings_only_when_strict(run, project):
    command = ("check", "data", "--transform", "train.py:val", "--workers", 0)
    status, out, _ = run(*command)
    assert (status, out.splitlines()[0]) == (0, "warning: silent-pad in val")
    assert run(*command, "--strict")[0] == 1
    assert run(*command, "--strict", "--ignore", "silent-pad")[0] == 0


@pytest.mark.parametrize("name", ["own_steps:transform", "own_steps:make", "own_steps:squash"])
def test_check_imports_a_transform(run, project, tmp_path, name):
    (tmp_path / "own_steps.py").write_text(
        "def squash(image): return image.resize((8, 32))\n"
        "def make(train=True): return squash\n"
        "transform = {'only': squash}\n"
    )
    assert "aspect-distorted" in run("check", "data", "--transform", name)[1]


def test_a_file_name_cannot_drive_the_terminal(run, tmp_path):
    write_images(tmp_path, {"\x1b[2J.png": (10, 10)})
    out = run("check", tmp_path, "--model", "FCN")[1]
    assert "\\x1b[2J.png" in out
    assert "\x1b" not in out


def test_the_version_is_that_of_the_installed_package(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"vistx {metadata.version('vistx')}\n"


def test_a_saved_seed_holds_unless_the_flag_is_given(run, tmp_path):
    write_images(tmp_path, SIZES)
    (saved := tmp_path / "pipeline.json").write_text(vistx.Pipeline(seed=7).to_json())
    command = "plan", tmp_path, "--transform", saved, "--json"
    seeds = [json.loads(run(*command, *more)[1])["seed"] for more in ([], ["--seed", 0])]
    assert seeds == [7, 0]


@pytest.fixture
def module(photos, monkeypatch):
    monkeypatch.syspath_prepend(photos)
    monkeypatch.delitem(sys.modules, "my_data", raising=False)
    head = f"from pathlib import Path\nfrom tests.datasets import *\nroot = Path({str(photos)!r})\n"
    return lambda text: (photos / "my_data.py").write_text(head + text)


def test_every_command_takes_a_dataset(run, module, photos):
    module("lines = text_lines(root)\nsmall = lambda: with_transform(root, v1.CenterCrop(70))")
    status, out, _ = run("check", "--dataset", "my_data:small", "--limit", 4, "--strict")
    assert status == 1
    assert "silent-pad" in out
    assert "checked 4 of 6 items; 2 steps" in out
    rows = json.loads(run("plan", "--dataset", "my_data:lines", "--json")[1])["strategies"]
    assert rows["your loader"]["waste"] == pytest.approx(1 - 465 / (3 * 74 + 3 * 95))
    assert run("report", "--dataset", "my_data:lines", "-o", photos / "r.html")[0] == 0
    assert "resize · datasets.py" in (photos / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import nothing_like_it", "'nothing_like_it' (at my_data.py:4)"),
        ("x = (", "(at my_data.py:4)"),
        ("def x():\n    return 1 / 0", "division by zero (at my_data.py:5)"),
        ("x = 3", "got int"),
    ],
)
def test_a_dataset_that_cannot_be_had(run, module, text, message):
    module(text)
    status, _, err = run("check", "--dataset", "my_data:x")
    assert status == 2
    assert "my_data:x" in err
    assert message in err


def test_strict_fails_when_a_step_is_not_run_and_a_report_checks_both_pipelines(run, photos):
    (script := photos / "train.py").write_text("t = Compose([Lambda(f), ToTensor()])")
    assert run("check", photos / "photos", "--transform", script, "--strict")[0] == 1
    script.write_text(
        "train = Compose([ToTensor(), Normalize(0.5, 0.5)])\nval = Compose([ToTensor()])"
    )
    run("report", photos / "photos", "--transform", script, "-o", photos / "r.html")
    assert "train-val-mismatch" in (photos / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [("a.py", ["check", ".", "--transform"], "300,000"), ("a.csv", ["plan"], "1,000,000")],
)
def test_a_huge_line_is_refused_unread(run, tmp_path, name, flags, message):
    with (tmp_path / name).open("wb") as file:
        file.truncate(5 * 10**9)  # which takes no room
    status, _, err = run(*flags, tmp_path / name)
    assert (status, message in err) == (2, True)


def test_bad_flags_are_refused_before_the_work(run, tmp_path):
    write_images(tmp_path, SIZES)
    (tmp_path / "taken.html").mkdir()
    assert "multiple" in run("plan", tmp_path, "--multiple", "9" * 20)[2]
    assert "taken.html" in run("report", tmp_path / "missing", "-o", tmp_path / "taken.html")[2]


@pytest.mark.parametrize("command", ["ui", "check", "plan", "report"])
def test_no_flag_drops_an_earlier_value(command, capsys):
    values = {"--input": ("pil", "tensor"), "--format": ("coco", "voc")}
    repeatable = ("--set", "--ignore", "--allow-host", "--role")
    for flag, count in surface.commands()[command].items():
        if flag.startswith("-") and count is None and flag not in repeatable:
            first, second = values.get(flag, "12")
            with pytest.raises(SystemExit, match="2"):
                main([command, flag, first, flag, second])
            assert "given twice" in capsys.readouterr().err, flag


def test_no_value_of_set_is_dropped(run, tmp_path):
    write_images(tmp_path, SIZES)
    script = tmp_path / "train.py"
    script.write_text("from torchvision.transforms import *\nsteps = Compose([Resize(args.size)])")
    plan = "plan", tmp_path, "--set", "args.size=8"
    assert run(*plan, "--transform", script, "--seed", 1, "--seed", 1)[0] == 0
    assert "args.size twice" in run(*plan, "--transform", script, "--set", "args.size=9")[2]
    assert "needs that" in run(*plan)[2]
