"""The workbench in a notebook's cell, whose kernel may be on another machine."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

HEIGHT = 820  # the Overview needs no scrolling from 800 px
_PROXY = "the Jupyter server needs jupyter-server-proxy"
_SHARE = 'pass share=True, auth=("me", "a password") for a public link'


class NotebookCell(NamedTuple):
    name: str  # its id, or its code where the front end sends none
    run: str


class Host(NamedTuple):
    root_path: str | None = None
    hint: str | None = None


_served: dict[Any, NotebookCell] = {}


def current_cell() -> NotebookCell | None:
    """None outside a notebook."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None or not hasattr(shell, "kernel"):
        return None
    request = getattr(shell, "parent_header", None) or {}
    name = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code", "")
    return NotebookCell(name, request.get("header", {}).get("msg_id", ""))


def take_over(app: Any, cell: NotebookCell, port: int | None) -> None:
    """Close what an earlier run of this cell serves, or any cell on this port."""
    for other, origin in list(_served.items()):
        is_rerun = origin.name == cell.name and origin.run != cell.run
        if not other.is_running or is_rerun or other.server_port == port:
            other.close(verbose=False)
            del _served[other]
    _served[app] = cell


def find_host() -> Host:
    """How the browser reaches a port of the kernel's machine."""
    if prefix := os.environ.get("JUPYTERHUB_SERVICE_PREFIX"):
        return Host(f"{prefix.rstrip('/')}/proxy/{{port}}", f"If the frame stays empty, {_PROXY}.")
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        return Host(hint=f"On Kaggle your browser cannot reach that address: {_SHARE}.")
    is_sagemaker = any(name.startswith(("SAGEMAKER_", "SM_")) for name in os.environ)
    if is_sagemaker or Path("/home/ec2-user/SageMaker").exists():
        studio, instance = "/jupyterlab/default/proxy/{port}", "/proxy/{port}"
        return Host(
            hint="On SageMaker your browser cannot reach that address: pass "
            f'root_path="{studio}" in Studio, or root_path="{instance}" on a notebook instance.'
        )
    if "google.colab" in sys.modules:
        return Host()
    proxied = f'pass root_path="/proxy/{{port}}" ({_PROXY})'
    return Host(hint=f"If the frame stays empty, the kernel is on another machine: {proxied}.")


def show_frame(url: str) -> None:
    from IPython.display import IFrame, display

    display(IFrame(url, "100%", HEIGHT, extras=['allow="clipboard-write"']))
