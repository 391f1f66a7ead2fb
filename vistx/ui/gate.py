"""What stands before Gradio's routes: it shuts those not needed, and bounds what is sent."""

import json
import re
from collections.abc import Callable, Collection
from http import HTTPStatus
from pathlib import PurePath

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vistx.limits import Limits

# Pictures and downloads travel inside answers, so no file is ever fetched by its path.
_SHUT = re.compile(r"/(file[=/]|proxy=|process_recording)")
_FORM_BYTES = 10_000
_STRANGE_HOST = (
    "vistx answers only to localhost, since it can open this machine's folders. Behind a proxy, "
    "start it with --public, or name the host with --allow-host or launch(allowed_hosts=[...])."
)


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        limits: Limits,
        disk_used: Callable[[], int],
        hosts: Collection[str] | None,
    ) -> None:
        """`hosts` are the names that it answers to beside its own; None is any."""
        self._app, self._disk_used, self._hosts = app, disk_used, hosts
        self._upload, self._request = limits.upload_bytes + _FORM_BYTES, limits.request_bytes
        self._disk = limits.disk_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and not self._is_own(Headers(scope=scope).get("host", "")):
            return await PlainTextResponse(_STRANGE_HOST, 403)(scope, receive, send)
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_upload = scope["path"].endswith("/upload")
        limit, received = self._upload if is_upload else self._request, 0
        too_large = HTTPException(413, f"A request has at most {limit:,} bytes.")

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise too_large
            return message

        if _SHUT.search(scope["path"]):
            refusal = HTTPException(404)
        elif int(Headers(scope=scope).get("content-length", 0)) > limit:
            refusal = too_large
        elif is_upload and self._disk_used() > self._disk:
            refusal = HTTPException(507, "The server has no room for uploads; try again later.")
        elif is_upload:
            return await self._app(scope, counting, _without_server_paths(scope, receive, send))
        else:
            return await self._app(scope, counting, send)
        return await PlainTextResponse(refusal.detail, refusal.status_code)(scope, receive, send)

    def _is_own(self, header: str) -> bool:
        """Any web page can point a name of its own at 127.0.0.1, but not one of these."""
        name = re.sub(r":\d+$", "", header).lower()
        is_local = re.fullmatch(r"([\w.-]+\.)?localhost\.?|127(\.\d+){3}|\[::1]", name)
        return self._hosts is None or bool(is_local) or name in map(str.lower, self._hosts)


def _without_server_paths(scope: Scope, receive: Receive, send: Send) -> Send:
    """Shorten the paths with which Gradio answers an upload to their part inside the inbox."""
    is_accepted = False

    async def sending(message: Message) -> None:
        nonlocal is_accepted
        if message["type"] == "http.response.start":
            is_accepted = message["status"] == HTTPStatus.OK
        if not is_accepted:
            await send(message)
        elif message["type"] == "http.response.body":
            paths = map(PurePath, json.loads(message["body"]))
            answer = JSONResponse([f"{path.parent.name}/{path.name}" for path in paths])
            await answer(scope, receive, send)

    return sending
