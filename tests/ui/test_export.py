"""The exported script makes the batches on screen, or says at its top what it could not."""

import re
import runpy
from html import unescape

import pytest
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
