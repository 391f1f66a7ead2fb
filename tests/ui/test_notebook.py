"""`launch` in a real Jupyter kernel, and behind Jupyter's own proxy."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest
from jupyter_client.manager import start_new_kernel
from playwright.sync_api import expect

from tests.helpers import ROOT

pytestmark = pytest.mark.trainers


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a cell, and gives what it printed and displayed."""
    home = str(tmp_path_factory.mktemp("ipython"))
    manager, client = start_new_kernel(env=os.environ | {"IPYTHONDIR": home}, cwd=str(ROOT))

    def run(code, **env):
        shown = []

        def note(message):
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/html", ""))

        client.execute_interactive(f"import os, vistx; os.environ.update({env})", timeout=120)
        reply = client.execute_interactive(code, output_hook=note, timeout=120)
        client.execute_interactive(f"for name in {[*env]}: del os.environ[name]", timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(shown)

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def frame_of(shown):
    [frame] = re.findall(r"<iframe(.*?)>", shown, re.DOTALL)
    return dict(re.findall(r'(\w+)="(.*?)"', frame))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_it_fills_the_cell_and_a_rerun_takes_its_place(run, visit):
    first, again = (frame_of(run("vistx.launch()")) for _ in range(2))
    assert (first["width"], int(first["height"]) >= 800) == ("100%", True)
    assert again["src"] == first["src"]
    assert frame_of(run("other = vistx.launch()"))["src"] != first["src"]
    expect(visit(first["src"]).locator("#overview img").first).to_be_visible()


def test_a_port_is_taken_over_from_another_cell(run):
    port = free_port()
    run(f"old = vistx.launch(port={port})")
    assert f":{port}" in frame_of(run(f"vistx.launch(model='UNet', port={port})"))["src"]
    run("assert not old.is_running")


@pytest.mark.parametrize(
    ("variable", "hint"),
    [("KAGGLE_KERNEL_RUN_TYPE", "share=True"), ("SAGEMAKER_APP_TYPE", 'root_path="/jupyterlab')],
)
def test_a_hosted_notebook_is_told_what_to_pass(run, variable, hint):
    assert hint in run("vistx.launch()", **{variable: "Interactive"})


@contextmanager
def jupyter(folder, prefix):
    port = free_port()
    options = [f"--port={port}", "--ip=127.0.0.1", f"--ServerApp.base_url={prefix}"]
    options += ["--IdentityProvider.token=secret", "--allow-root", "--no-browser"]
    env = os.environ | dict.fromkeys(["JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR"], str(folder))
    command = [sys.executable, "-m", "jupyter_server", *options]
    with subprocess.Popen(command, cwd=folder, env=env) as server:
        try:
            for _ in range(300):
                try:
                    httpx.get(f"http://127.0.0.1:{port}{prefix}api", trust_env=False)
                    break
                except httpx.ConnectError:
                    time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_it_works_behind_the_proxy_of_jupyterhub(run, browser, tmp_path, folder):
    path = frame_of(run("vistx.launch()", JUPYTERHUB_SERVICE_PREFIX="/user/me/"))["src"]
    assert re.fullmatch(r"/user/me/proxy/\d+/", path)
    with jupyter(tmp_path, "/user/me/") as origin, browser.new_context() as context:
        page, strays = context.new_page(), []
        context.request.get(f"{origin}/user/me/api/status?token=secret")  # which logs in
        page.route(
            lambda url: not url.startswith(origin + path),
            lambda route: (strays.append(route.request.url), route.abort()),
        )
        page.goto(origin + path)
        expect(page.locator("#overview img").first).to_be_visible()
        page.locator("input[type=file]").first.set_input_files(folder / "dogs" / "1.png")
        expect(page.locator("#overview")).to_contain_text("1.png")
        assert strays == []
