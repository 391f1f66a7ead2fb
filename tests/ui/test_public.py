"""The workbench among strangers."""

import io
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import PIL.Image
import pytest

from vistx.data.outputs.sample import sample_from_item

pytest.importorskip("gradio")

import json
from dataclasses import replace

import httpx
from torch import nn

import vistx
from tests.helpers import picture
from tests.ui.actions import expect
from tests.ui.client import Visitor, served, settings
from vistx import Pipeline, VistxError
from vistx.limits import LOCAL, PUBLIC
from vistx.models.runner import ModelRunner
from vistx.pipelines.step import Step
from vistx.session.page import Page
from vistx.ui.answers import Answers

ROOT = Path(__file__).parents[2]


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def app(folder):
    app = vistx.launch(folder, public=True, block=False)
    yield app
    app.close()


@pytest.mark.parametrize(
    ("options", "env", "is_public"),
    [
        ({}, {}, False),
        ({"host": "localhost"}, {}, False),
        ({"public": True}, {}, True),
        ({"share": True}, {}, True),
        ({"host": "0.0.0.0"}, {}, True),
        ({"host": ""}, {}, True),
        ({}, {"SPACE_ID": "someone/vistx"}, True),
    ],
)
def test_public_mode_turns_itself_on(monkeypatch, options, env, is_public):
    asked = {}
    monkeypatch.setattr("vistx.ui.server.serve", lambda *_, **given: asked.update(given))
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    app = vistx.launch(block=False, **options)
    assert app.workbench.limits == (PUBLIC if is_public else LOCAL)
    assert ("folder" not in Answers(app.workbench).parts) == is_public
    assert asked["share"] == options.get("share", False)


def test_no_path_of_the_server_is_read_or_shown(app, folder):
    visitor = Visitor(app.local_url)
    assert "part must be one of" in visitor.ask("folder", path=str(folder))["error"]
    sent = visitor.send(b"x").json()[0]
    assert re.fullmatch(r"\w+/\w+", sent)
    for path in (sent, app.workbench.uploads.inbox / sent):
        assert visitor.http.get(f"/gradio_api/file={path}").status_code == 404
    stolen = {"files": [{"name": "a.png", "path": str(folder / "cats/2.png")}]}
    assert "not an uploaded file" in visitor.ask("uploaded", **stolen)["error"]

    token = visitor.upload({"a.png": png(picture(9, 9))})["value"]
    pages = [visitor.draw(settings("export", images=each)) for each in ("first", token)]
    pages += [str(visitor.config), visitor.post("findings", settings=None).text]
    assert "path/to/pets" in pages[0]
    assert not re.search(rf"{folder.parent}|{app.workbench.uploads.root}|Traceback", str(pages))
    assert "downloads no weights" in visitor.draw(
        settings("model", model="resnet18", pretrained=True)
    )


def test_an_error_of_the_owners_step_loses_its_path(launch, folder):
    path = folder / "Ann Lee/missing.txt"
    address = launch(folder, lambda image: path.read_text(), public=True)
    visitor = Visitor(address)
    markup = visitor.page["props"]["props"]["markup"]
    start = json.loads(re.search("data-start='(.*?)'", markup)[1])
    pipeline = json.dumps(start["bundle"]["pipelines"][0]["pipeline"])
    page = visitor.draw(settings("steps") | {"pipeline": pipeline})
    assert "No such file or directory: &#39;missing.txt" in page


def test_visitors_at_once_get_what_each_would_get_alone(app, launch, folder):
    pipeline = Pipeline((Step.of("v2.RandomPerspective", p=1), Step.of("v2.RandAugment")))

    def pictures(address, seed):
        html = Visitor(address).draw(settings("steps", pipeline, seed=seed))
        return re.findall(r'src="(.*?)"', html)

    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(pictures, [app.local_url] * 6, range(6)))
    other = launch(folder, public=True)
    assert together == [pictures(other, seed) for seed in range(6)]
    assert together[0] != together[1]


def wait_until(page, condition):
    """Poll through a page, since its requests stand still while Playwright is not called."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def test_an_upload_is_its_visitors_own_and_goes_when_they_leave(app, visit, folder, monkeypatch):
    clock = SimpleNamespace(now=time.monotonic(), monotonic=lambda: clock.now)
    monkeypatch.setattr("vistx.ui.sources.time", clock)

    def files_after_the_grace():
        clock.now += PUBLIC.upload_grace_seconds + 1
        app.workbench.sources.sweep()
        return [path for path in app.workbench.uploads.root.rglob("*") if path.is_file()]

    page = visit(app.local_url)
    page.set_input_files("[name=files]", folder / "dogs/1.png")
    expect(page.locator("#summary")).to_contain_text("1 image")
    other = visit(app.local_url)
    expect(other.locator("#summary")).to_contain_text("3 images")
    visitors = app.workbench.sources._visitors
    wait_until(page, lambda: visitors)
    earlier = set(visitors)
    page.reload()
    wait_until(page, lambda: set(visitors) - earlier)
    expect(page.locator(".loaded")).to_contain_text("Uploaded files")
    page.get_by_label("Batch size").fill("")
    expect(page.locator("#summary")).to_contain_text("Give a batch size")
    assert len(files_after_the_grace()) == 1
    page.close()
    wait_until(other, lambda: not visitors)
    assert not files_after_the_grace()


def test_uploads_go_when_the_server_is_stopped(tmp_path):
    command = [sys.executable, ROOT / "app.py", "--public"]
    with served(command, {"TMPDIR": str(tmp_path)}) as (address, process):
        Visitor(address).upload({"mine.png": png(picture(9, 9))})
        assert list(tmp_path.rglob("mine.png"))
        process.terminate()
        process.wait(60)
    assert not list(tmp_path.rglob("mine.png"))


def test_one_visitors_slow_edit_does_not_hold_up_the_next(launch, monkeypatch):
    begun, over, waits, trace = threading.Event(), threading.Event(), [], Page.trace

    def slow_for_one(page, *arguments):
        if page.tracer.seed == 1:
            begun.set()
            waits.append(over.wait(20))
        return trace(page, *arguments)

    monkeypatch.setattr(Page, "trace", slow_for_one)
    address = launch(public=True)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(Visitor(address).draw, settings("steps", seed=1))
        assert begun.wait(60)
        assert "20 images" in Visitor(address).draw(settings("steps"))
        over.set()
    assert all(waits)


def test_a_login_guards_every_route(launch):
    with httpx.Client(base_url=launch(auth=("ann", "secret")), trust_env=False) as http:
        routes = ("upload", "component_server", "run/predict")
        assert {http.post(f"/gradio_api/{each}", json={}).status_code for each in routes} == {401}
        http.post("/login", data={"username": "ann", "password": "secret"})
        assert http.get("/config").status_code == 200


def test_a_model_that_runs_too_long_is_stopped():
    with pytest.raises(VistxError, match="limit of -1 seconds"):
        ModelRunner(nn.Conv2d(3, 1, 1), limits=replace(LOCAL, model_seconds=-1)).run(
            sample_from_item(picture(4, 4))
        )


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_what_is_too_large_is_refused_within_4_gb_and_the_app_goes_on():
    capped = "import resource, runpy; resource.setrlimit(resource.RLIMIT_DATA, (4 << 30,) * 2)"
    command = [sys.executable, "-c", f"{capped}; runpy.run_path('app.py', run_name='__main__')"]
    with served([*command, "--public"], {"OMP_NUM_THREADS": "2"}, cwd=ROOT) as (address, _):
        visitor = Visitor(address)
        crops = [Step.of("v2.TenCrop", size=8)] * 2
        for steps in (
            [Step.of("v2.Pad", padding=100_000)],
            [*crops, Step.of("v2.Pad", padding=2000)],
            [Step.of("v2.GaussianBlur", kernel_size=99_999)],
            [Step.of("v2.ElasticTransform", sigma=9000)],
            [Step.of("v2.RandomZoomOut", side_range=(900, 1000), p=1)],
        ):
            html = visitor.draw(settings("steps", Pipeline(tuple(steps))))
            assert "over the limit" in html or "crops" in html
        assert "at most 4,096" in visitor.draw(settings("model", multiple=10**9))

        bomb = png(PIL.Image.new("1", (40_000, 40_000)))
        assert "limit of 26,000,000 pixels" in visitor.upload({"bomb.png": bomb})["error"]
        nested = {"code": "t = " + "Compose([" * 5000 + "])" * 5000, "values": {}}
        assert "nested" in visitor.ask("parse", **nested)["error"]
        assert visitor.post("parse", code="#" * 1_100_000).status_code == 413
        assert "20 images" in visitor.draw(settings("overview"))
