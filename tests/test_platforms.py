"""What differs on macOS and Windows, and behind a company's proxy."""

import multiprocessing
import os
import socket
import subprocess
import sys

import pytest
from torchvision.transforms import v2

import vistx
from tests.helpers import ROOT, write_images
from vistx.cli import main
from vistx.rules.engine import workers

LOCAL = """
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

with_lambda = ImageFolder("data", v2.Compose([v2.RandomRotation(30), lambda x: x]))

def with_local_class():
    class Photos(ImageFolder):
        pass
    return Photos("data", v2.RandomRotation(30))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_images(tmp_path / "data", {f"猫/{n}→.png": (30 + n, 40) for n in range(6)})


@pytest.fixture
def spawn():
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.fixture
def started(monkeypatch):
    """Each process that is started."""
    processes, start = [], multiprocessing.process.BaseProcess.start
    monkeypatch.setattr(
        multiprocessing.process.BaseProcess, "start", lambda x: (processes.append(x), start(x))
    )
    return processes


@pytest.mark.usefixtures("spawn", "eager_workers", "folder")
@pytest.mark.parametrize("name", ["with_lambda", "with_local_class"])
def test_what_cannot_be_pickled_is_checked_without_workers(name, tmp_path, capsys, started):
    (tmp_path / f"{name}_data.py").write_text(LOCAL)
    dataset, printed = ["--dataset", f"{name}_data:{name}"], []
    for count in "02":
        assert main(["check", *dataset, "--workers", count]) == 0
        printed.append(capsys.readouterr().out)
    assert main(["report", *dataset, "--workers", "2"]) == 0
    assert printed[0] == printed[1]
    assert "sizes-differ" in printed[0]
    assert "sizes-differ" in (tmp_path / "report.html").read_text("utf-8")
    assert not started


@pytest.mark.usefixtures("spawn", "eager_workers")
def test_spawned_workers_find_the_same(folder, started):
    found = (vistx.diagnose(v2.RandomRotation(30), folder, workers=count) for count in (0, 2))
    alone, shared = ([(str(x), x.images) for x in findings] for findings in found)
    assert alone == shared != []
    assert len(started) == 2


def test_a_small_job_starts_no_workers(folder, started):
    assert main(["check", str(folder), "--workers", "2"]) == 0
    assert not started


@pytest.mark.usefixtures("spawn")
def test_a_quick_job_spawns_no_workers(started):
    assert list(workers.parallel_map(abs, range(-500, 0), 500, 2)) == list(range(500, 0, -1))
    assert not started


def python(*arguments, **env):
    command, env = [sys.executable, *arguments], os.environ | env | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=env, capture_output=True, timeout=120, check=False)


def test_a_cp1252_terminal_gets_what_it_cannot_show_as_escapes(folder):
    (folder / "猫" / "壊.png").write_bytes(b"")
    commands = 'main(["check", "data"]), main(["report", "data", "-o", "猫.html"])'
    run = python("-c", f"from vistx.cli import main; {commands}", PYTHONIOENCODING="cp1252")
    assert run.returncode == 0, run.stderr
    assert rb"\u732b/\u58ca.png" in run.stdout
    assert rb"wrote \u732b.html" in run.stdout


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_in_the_environment_is_not_asked(scheme):
    pytest.importorskip("gradio")
    code = "import os, vistx; vistx.launch(block=False).close(); assert not os.environ['no_proxy']"
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}"
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], address)
        run = python("-c", code, **proxies, no_proxy="", NO_PROXY="")
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert run.returncode == 0, run.stderr
    assert b"vistx is at" in run.stdout
