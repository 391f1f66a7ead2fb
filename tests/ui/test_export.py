"""The exported script makes the batches on screen, or says at its top what it could not."""

import base64
import re
import runpy
import shutil
from html import unescape

import pytest
import torch
from hypothesis import HealthCheck, given
from hypothesis import settings as examples
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import vistx
from tests.helpers import ROOT, varied_sizes, write_images
from tests.ui.client import page_of, settings
from vistx.batching.strategies import STRATEGIES
from vistx.pipelines.live import as_pipeline, live_objects
from vistx.pipelines.presets import PRESETS

FILES = {f"{'ab'[n % 2]}/{n}.png": size for n, size in enumerate(varied_sizes(11))}
STEPS = {
    "shrink": vistx.transforms.ResizeToFit(64),
    "pad": v2.Pad(3),
    "turn": vistx.transforms.RandomAffine(10),
    "crop, which some are too small for": v2.RandomCrop(50),
    "random size": v2.RandomResize(20, 40),
    "own": v2.Lambda(lambda x: v2.functional.resize(x, 30)),
    "five": v2.FiveCrop(8),
}
SOURCES = {
    "folder": lambda folder: folder,
    "ImageSet": vistx.load_images,
    "ImageFolder": ImageFolder,
    "loader": lambda folder: DataLoader(ImageFolder(folder), 3, collate_fn=vistx.pad_collate),
    "annotated": lambda _: ROOT / "assets/samples/detection",
    "pictures": lambda folder: list(vistx.load_images(folder)),
}


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("crops"), FILES)


def script_of(ask, chosen):
    return unescape(re.sub("<.*?>", "", ask("draw", chosen | {"tab": "export"})["value"]["view"]))


def run(script, tmp_path):
    (tmp_path / "train.py").write_text(script)
    return runpy.run_path(tmp_path / "train.py", run_name="__main__")


@given(
    source=st.sampled_from(list(SOURCES)),
    steps=st.lists(st.sampled_from(list(STEPS)), max_size=2, unique=True),
    strategy=st.sampled_from([*STRATEGIES, "your loader"]),
    options=st.fixed_dictionaries(
        {"shuffle": st.booleans(), "multiple": st.sampled_from([1, 16])},
        optional={"name_part": st.just("1"), "megapixels": st.just(0.03)},
    ),
)
@examples(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_the_script_is_true(server, crops, tmp_path, capsys, source, steps, strategy, options):
    pipeline = as_pipeline(v2.Compose([STEPS[name] for name in steps]) if steps else None)
    strategy = "tight" if strategy == "your loader" and source != "loader" else strategy
    ask = server(SOURCES[source](crops), live_objects([pipeline]))
    chosen = settings("batches", pipeline, strategy=strategy, drawn=[strategy], **options)
    while "data-later" in ask("draw", chosen)["value"]["summary"]:
        ask("measure", chosen)
    shapes = re.findall(r'title="N×C×H×W">(.*?)<', page_of(ask("draw", chosen)))
    script = script_of(ask, chosen)
    if script.startswith("# Not carried over:"):
        is_plain = {*steps} <= {"shrink", "pad", "turn"} and strategy in STRATEGIES
        assert not is_plain or source == "pictures", script
    else:
        capsys.readouterr()
        run(script, tmp_path)
        printed = re.findall(r"^\((.*?)\)", capsys.readouterr().out, re.MULTILINE)
        assert [each.replace(", ", "×") for each in printed] == shapes


def test_a_folders_classes_come_with_its_images(server, crops, tmp_path):
    made = run(script_of(server(crops), settings("export", name_part="1")), tmp_path)
    pairs = [pair for x, y in made["loader"] for pair in zip(x.sizes, y.tolist(), strict=True)]
    assert sorted(label for _, label in pairs) == [0, 1]
    assert made["classes"] == ["a", "b"]


def test_a_file_that_a_check_has_named_is_left_out(server, tmp_path):
    folder = write_images(tmp_path / "crops", FILES)
    (folder / "b/9.png").write_bytes((folder / "b/9.png").read_bytes()[:200])
    ask, chosen = server(folder), settings("export", check="mine", is_checking=True)
    while "data-later" in ask("check_all", chosen)["value"]:
        pass
    script = script_of(ask, chosen)
    assert script.startswith("# Not carried over:\n# - 1 image that the batches on screen count")
    assert len(run(script, tmp_path)["dataset"]) == 10


def half_written(folder):
    """Cut a JPEG in half, beyond the first page, and return how many images are left."""
    paths = sorted(folder.rglob("*.jpg"))
    paths[-1].write_bytes(paths[-1].read_bytes()[: paths[-1].stat().st_size // 2])
    return len(paths) - 1


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.filterwarnings("ignore:the size of", "ignore:.* is left out")
def test_every_presets_script_trains_past_a_half_written_file(server, tmp_path, preset):
    folder = tmp_path / "set"
    if preset in ("Detection", "Segmentation"):
        shutil.copytree(ROOT / "assets/samples" / preset.lower(), folder)
    else:
        write_images(folder, {f"{'ab'[n // 5]}/{n}.jpg": (90 + n, 120) for n in range(10)})
    whole = half_written(folder)
    made = run(script := script_of(server(folder), settings("export", PRESETS[preset])), tmp_path)
    assert len(made["dataset"]) == whole
    assert ("vistx.exact(model)(batch)" in script) == (preset != "SlowFast clip")
    if "train_loader" in script:
        model = vistx.exact(torch.nn.Conv2d(3, 1, 3))
        outputs = [output for batch, _ in made["train_loader"] for output in model(batch)]
        assert len(outputs) == whole


def test_whole_numbers_reach_the_model_as_the_page_scales_them(server, tmp_path):
    folder = ROOT / "assets/samples/segmentation"
    made = run(script_of(server(folder), settings("export", PRESETS["None"])), tmp_path)
    batch, targets = made["collate"]([made["dataset"][0]])
    image, target = vistx.load_annotated(folder)[0]
    torch.testing.assert_close(batch.data[0], v2.functional.pil_to_tensor(image) / 255)
    assert targets[0]["segmentation"].equal(target["segmentation"])


def test_the_train_loader_has_only_the_train_split(server, tmp_path):
    names = ["train/a", "train/b", "val/c"]
    write_images(tmp_path / "set/images", {f"{name}.png": (20, 20) for name in names})
    for name in names:
        (label := tmp_path / f"set/labels/{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        label.write_text(f"{int('val' in name)} 0.5 0.5 0.2 0.2\n")
    made = run(script_of(server(tmp_path / "set"), settings("export")), tmp_path)
    trained_on = [x["labels"].item() for _, targets in made["train_loader"] for x in targets]
    assert (len(made["dataset"]), trained_on) == (3, [made["dataset"][0][1]["labels"].item()] * 2)


def test_a_large_selection_is_exported_and_reported_as_one(server, tmp_path):
    files = {f"{'a' if n < 501 else 'b'}/{n}<i>.png": (12, 12) for n in range(510)}
    ask = server(write_images(tmp_path / "many", files))
    chosen = settings("export", PRESETS["None"], of_class="a", batch_size=100)
    assert len(run(script_of(ask, chosen), tmp_path)["dataset"]) == 501
    report = base64.b64decode(ask("download", chosen, name="report.html")["value"]).decode()
    text = re.sub("<.*?>", "", report)
    assert "501 of 510 images, selected by class “a”" in text
    assert "Batches of the selection" in text
    assert "Findings in 8 of 510 images" in text
    assert "<i>.png" not in report


def test_a_step_that_the_script_lacks_is_named_at_its_top(server, crops):
    pipeline = vistx.parse_python("t = T.Compose([T.Pad(1), Sharpen(2)])")["t"]
    text = pipeline.to_json().replace('"padding": 1', '"padding": "wide"')
    top = script_of(server(crops), settings("export") | {"pipeline": text}).partition("import")[0]
    assert "Your step Sharpen" in top
    assert "Step 1, which has a bad value" in top
