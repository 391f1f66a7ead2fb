import argparse
import random
import sys
from collections import defaultdict, deque
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torchvision import models

from vistx import FCN, VistxError
from vistx.models.lookup import build_model, import_model, load_weights


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    def refuse(*args, **kwargs):
        raise URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


@pytest.mark.parametrize("name", ["UNet", "squeezenet1_1", "lraspp_mobilenet_v3_large"])
def test_a_named_model_is_seeded_and_downloads_nothing(name):
    state = torch.get_rng_state()
    assert same_weights(build_model(name), build_model(name))
    assert torch.equal(torch.get_rng_state(), state)


def test_pretrained_weights_come_from_torchvisions_cache_or_a_message_says_why_not(tmp_path):
    with pytest.raises(VistxError, match=r"squeezenet1_1.*no route"):
        build_model("squeezenet1_1", pretrained=True)
    stored = models.squeezenet1_1()
    file = models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2]
    (tmp_path / "hub" / "checkpoints" / file).write_bytes(b"<html>")
    with pytest.raises(VistxError, match=r"squeezenet1_1.*checkpoints.*damaged"):
        build_model("squeezenet1_1", pretrained=True)
    torch.save(stored.state_dict(), tmp_path / "hub" / "checkpoints" / file)
    assert same_weights(build_model("squeezenet1_1", pretrained=True), stored)


def test_a_model_is_imported_from_the_working_directory(tmp_path, monkeypatch):
    source = "from torch.nn import Conv2d\nnet = Conv2d(1, 2, 3)\ndef make(): return net\nsize = 3"
    (tmp_path / "my_nets.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    sys.path_importer_cache.clear()
    assert import_model("my_nets:net") is import_model("my_nets:make")
    assert isinstance(import_model("vistx:FCN"), FCN)
    for path, cause in [
        ("my_nets:Conv2d", "in_channels"),
        ("my_nets:nope", "nope"),
        ("os:getcwd", "got str"),
    ]:
        with pytest.raises(VistxError, match=cause):
            import_model(path)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"model": {f"module.{k}": v for k, v in state.items()}, "epoch": 3},
        lambda state: {"state_dict": {f"model.{k}": v for k, v in state.items()}},
        lambda state: {f"_orig_mod.module.{k}": v for k, v in state.items()},
        lambda state: {"state_dict": {f"model._orig_mod.{k}": v for k, v in state.items()}},
    ],
)
def test_weights_load_as_training_scripts_save_them(tmp_path, wrap):
    saved, model = FCN(), FCN()
    torch.save(wrap(saved.state_dict()), tmp_path / "w.pt")
    load_weights(model, tmp_path / "w.pt")
    assert same_weights(model, saved)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FCN(), r"w\.pt .*no state_dict"),
        ({"args": argparse.Namespace()}, r"w\.pt .*no state_dict"),
        ({"other.weight": torch.ones(1)}, r"w\.pt .*other\.weight"),
        (torch.ones(1), "got Tensor"),
        (b"", "damaged"),
        (b"hello", "damaged"),
    ],
)
def test_other_files_are_refused(tmp_path, content, cause):
    file = tmp_path / "w.pt"
    file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
    with pytest.raises(VistxError, match=cause):
        load_weights(FCN(), file)


class Touches:
    """Unpickling it would make a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]
)
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_what_lies_beside_the_weights_is_passed_over_and_never_run(tmp_path, options):
    saved = models.mnasnet0_5(num_classes=2)  # which needs the versions in its state_dict
    checkpoint = {
        "net": saved.state_dict(),
        "best": np.float64(0.9),
        "history": defaultdict(list, {np.int64(1): [np.arange(3)]}),
        "recent": deque([1.0]),
        "args": argparse.Namespace(out=tmp_path, device=torch.device("cpu"), size=torch.Size([1])),
        "random": (random.getstate(), np.random.get_state()),
        "optimizer": torch.optim.Adam(saved.parameters()).state_dict(),
        "other": Touches(tmp_path / "ran"),
    }
    torch.save(checkpoint, tmp_path / "w.pt", **options)
    model = models.mnasnet0_5(num_classes=2)
    load_weights(model, tmp_path / "w.pt")
    assert same_weights(model, saved)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_not_loaded(tmp_path, monkeypatch):
    torch.jit.script(torch.nn.Linear(1, 1)).save(tmp_path / "w.pt")
    monkeypatch.setattr(torch, "load", lambda *args, **kwargs: pytest.fail("it was loaded"))
    with pytest.raises(VistxError, match=r"w\.pt .*TorchScript"):
        load_weights(FCN(), tmp_path / "w.pt")
