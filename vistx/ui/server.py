"""Serve the workbench."""

import ctypes
import platform
import threading
import time
from collections.abc import Collection
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware

from vistx import _compat
from vistx.ui.gate import Gate
from vistx.ui.notebook import HEIGHT
from vistx.ui.proxies import without_proxy
from vistx.ui.workbench import Workbench
from vistx.views.html import styles

_STYLES = "page", "panels", "dialogs", "data"
_SWEEP_SECONDS = 3
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


class App(gr.Blocks):
    workbench: Workbench


def serve(
    app: App,
    host: str = "127.0.0.1",
    port: int | None = None,
    *,
    share: bool = False,
    auth: tuple[str, str] | None = None,
    root_path: str | None = None,
    hosts: Collection[str] | None = (),
) -> str:
    """Start the server in the background, and give its own address."""
    theme = gr.themes.Base(
        primary_hue="blue",
        neutral_hue="slate",
        text_size="sm",
        spacing_size="sm",
        font=["Inter", "system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    files = (Path(__file__).with_name("static") / f"{x}.css" for x in _STYLES)
    css = styles() + "".join(file.read_text(encoding="utf-8") for file in files)
    limits, keeper = app.workbench.limits, _Housekeeper(app)
    hosts = hosts if limits.server_paths else None
    own_hosts = ["localhost", host.strip("[]")] if share else []  # a link may need the proxy
    with without_proxy(*own_hosts):
        routes, url, _ = app.launch(
            server_name=host,
            server_port=port,
            share=share,
            auth=auth,
            auth_message="vistx",
            theme=theme,
            # Not as `css`, whose selectors Gradio rewrites, breaking lists inside :is().
            head=f"<style>{css}</style>",
            app_kwargs={"middleware": [Middleware(Gate, limits, lambda: keeper.disk_used, hosts)]},
            max_file_size=limits.upload_bytes,
            max_threads=128,  # most wait for their turn, and must leave some for edits
            state_session_capacity=100,  # Gradio copies the page for each; vistx uses none
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            show_error=False,
            ssr_mode=False,
            pwa=False,
            prevent_thread_lock=True,
            quiet=True,
            width="100%",
            height=HEIGHT,
            inline=False if root_path else None,  # Gradio's frame would show the local address
        )
    if root_path:  # only now is the port known
        path = root_path.replace("{port}", str(app.server_port))
        app.root_path = routes.root_path = path.rstrip("/")
    _compat.set_upload_folder(routes, app.workbench.uploads.inbox)
    keeper.start()
    return url


class _Housekeeper(threading.Thread):
    def __init__(self, app: App) -> None:
        super().__init__(daemon=True)
        self._app, self.disk_used = app, 0

    def run(self) -> None:
        workbench = self._app.workbench
        pause = _SWEEP_SECONDS * (1 if workbench.limits.closes_uploads else 20)
        while self._app.is_running:
            time.sleep(pause)
            if workbench.limits.closes_uploads:
                workbench.sources.sweep()
                workbench.uploads.sweep()
            _compat.forget_uploads(self._app)
            self.disk_used = workbench.uploads.size()
            if _IS_GLIBC:  # which otherwise keeps gigabytes of freed pixels in its threads' heaps
                ctypes.CDLL(None).malloc_trim(0)
