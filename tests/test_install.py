"""vistx in an environment made from requirements.txt alone. `make test-install` runs these."""

import http.server
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

pytest.importorskip("gradio")

from tests.ui.client import Visitor, served, settings

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]
SPACE = {"SYSTEM": "spaces", "SPACE_ID": "someone/vistx", "GRADIO_ANALYTICS_ENABLED": "False"}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    root = tmp_path_factory.mktemp("clean")
    subprocess.run([sys.executable, "-m", "venv", root], check=True)
    pip(root / "bin", "install", "-r", ROOT / "requirements.txt")
    yield root / "bin"
    shutil.rmtree(root)


def pip(scripts, *arguments):
    subprocess.run([scripts / "pip", "--quiet", *arguments], check=True)


def assert_works(address):
    visitor = Visitor(address)
    for tab in ("overview", "steps", "compare", "batches", "model", "export"):
        assert "20 images" in visitor.draw(settings(tab))
    assert (
        "<img"
        in visitor.ask("output", settings=settings("overview", device="auto"), image=0)["value"]
    )
    request = {"settings": settings("export"), "name": "report.html"}
    assert visitor.ask("download", **request)["value"]
    return visitor


def test_it_starts_as_a_space(scripts):
    with served([scripts / "python", "app.py"], SPACE, cwd=ROOT) as (address, _):
        assert "part must be one of" in assert_works(address).ask("folder", path="/")["error"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_serves_outside_the_checkout(scripts, tmp_path, source):
    if source == "wheel":
        pip(scripts, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git repository")
    pip(scripts, "install", "--no-deps", package)
    try:
        (site,) = scripts.parent.glob("lib/*/site-packages")
        assert (site / "vistx/py.typed").exists()
        assert list(site.glob("vistx-*/licenses/LICENSE"))
        with served([scripts / "vistx", "ui"], cwd=tmp_path) as (address, _):
            assert_works(address)
    finally:
        pip(scripts, "uninstall", "--yes", "vistx")


def test_it_starts_on_zero_gpu(scripts, tmp_path):
    """With the real `spaces` package, and a stand-in for the service that it reports to."""
    reports = []

    class Service(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            reports.append(self.path)
            self.send_response(200)
            self.end_headers()

    pip(scripts, "install", "spaces")
    with http.server.HTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        env = SPACE | {
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{service.server_port}",
            "ZEROGPU_OFFLOAD_DIR": str(tmp_path),
        }
        with served([scripts / "python", "app.py"], env, cwd=ROOT) as (address, _):
            assert_works(address)
        service.shutdown()
    assert reports == ["/startup-report"]
