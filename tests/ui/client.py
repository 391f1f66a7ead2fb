"""A visitor without a browser, and a server in a process of its own. Benchmarks use them too."""

import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx

from vistx.pipelines.presets import PRESETS


def settings(tab, pipeline=PRESETS["Keep sizes"], **changes):
    chosen = {"images": "first", "model": "FCN", "device": "cpu", "drawn": []}
    return chosen | {"tab": tab, "pipeline": pipeline.to_json()} | changes


def page_of(answer):
    """The summary and the tab as one text, or the refusal."""
    return answer.get("error") or answer["value"]["summary"] + answer["value"]["view"]


class Visitor:
    def __init__(self, address):
        self.http = httpx.Client(base_url=address, timeout=180, trust_env=False)
        self.session = secrets.token_hex(8)
        self.config = self.http.get("/config").json()
        (self.page,) = (each for each in self.config["components"] if each["type"] == "html")

    def post(self, part, **request):
        body = {"component_id": self.page["id"], "fn_name": "ask", "session_hash": self.session}
        data = {"part": part, "visitor": self.session, **request}
        return self.http.post("/gradio_api/component_server", json=body | {"data": data})

    def ask(self, part, **request):
        return self.post(part, **request).raise_for_status().json()

    def draw(self, settings):
        return page_of(self.ask("draw", settings=settings))

    def send(self, content):
        return self.http.post("/gradio_api/upload", files={"files": (secrets.token_hex(), content)})

    def upload(self, files):
        sent = [{"name": name, "path": self.send(data).json()[0]} for name, data in files.items()]
        return self.ask("uploaded", files=sent)

    def keep_open(self, token):
        body = {"fn_index": 0, "data": [], "event_data": {"images": token}}
        self.http.post(
            "/gradio_api/run/predict", json=body | {"session_hash": self.session}
        ).raise_for_status()


@contextmanager
def served(command, env=(), **options):
    """Runs a command that serves the workbench, and gives its address and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    own = {"GRADIO_SERVER_NAME": "127.0.0.1", "GRADIO_SERVER_PORT": str(port)}
    process = subprocess.Popen(command, env=os.environ | own | dict(env), **options)
    try:
        for _ in range(1200):
            assert process.poll() is None, "the server has ended"
            try:
                httpx.get(address := f"http://127.0.0.1:{port}/", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.1)
        time.sleep(1)  # it answers a moment before it is set up
        yield address, process
    finally:
        process.kill()
        process.wait()
