"""Keep Gradio from asking the environment's proxy for its own server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_proxy(*hosts: str) -> Iterator[None]:
    """For these hosts, or for all. Only the latter spares httpx a SOCKS library that it lacks."""
    before = os.environ.get("no_proxy")
    others = before or os.environ.get("NO_PROXY")
    os.environ.update(no_proxy=",".join(filter(None, [others, *hosts])) if hosts else "*")
    try:
        yield
    finally:
        os.environ.pop("no_proxy")
        os.environ.update({} if before is None else {"no_proxy": before})
