"""What each role can reach.

Raters and admins are served by two separate Gradio apps, so an admin's function is not merely
guarded against raters: it does not exist in theirs. Of Gradio's own routes, only those listed
here answer at all, which leaves out the ones that serve files or fetch other addresses.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lab.api.services.accounts import Role

_PAGE = re.compile(
    r"/(|config|theme\.css|manifest\.json|favicon\.ico|(assets|static|svelte|desk)/.+"
    r"|gradio_api/(info|app_id|heartbeat/[\w-]+))"
)
_CALL = re.compile(r"/gradio_api/run/(\w+)")
_EVENTS = re.compile(r"/gradio_api/(queue/join|queue/data|cancel|reset|upload|upload_progress)")
_LARGEST_CALL = 16 * 2**20


class ByRole:
    """Sends a request to the app for its user's role. `Gate` has already said who that is."""

    def __init__(self, apps: Mapping[Role, ASGIApp], rater_calls: Collection[str], uploads: Path) -> None:
        self._apps, self._rater_calls, self._uploads = apps, rater_calls, uploads.resolve()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        path, role = scope["path"], scope["user"].role
        call = _CALL.fullmatch(path)
        app = self._apps[role]
        if not (call or _PAGE.fullmatch(path) or _EVENTS.fullmatch(path)):
            app = _refusal(403, "This app does not serve that.")
        elif role != "admin" and not (call[1] in self._rater_calls if call else _PAGE.fullmatch(path)):
            app = _refusal(403, "Only an admin can do that.")
        elif scope["method"] == "POST" and path != "/gradio_api/upload":
            body = await _read(Request(scope, receive))
            app, receive = self._check(body) or app, _replay(body, receive)
        await app(scope, receive, send)

    def _check(self, body: bytes) -> ASGIApp | None:
        """Gradio opens or downloads any argument shaped like a file, so only an upload may be one."""
        if len(body) > _LARGEST_CALL:
            return _refusal(413, f"That is too much to send at once. The limit is {_LARGEST_CALL >> 20} MB.")
        try:
            paths = [Path(str(path)) for path in _paths_in(json.loads(body))]
            if all(path.is_absolute() and path.resolve().is_relative_to(self._uploads) for path in paths):
                return None
        except (ValueError, RecursionError):
            return _refusal(400, "The request is not valid JSON.")
        return _refusal(403, "A browser cannot name a file. Upload it instead.")


def _refusal(status: int, message: str) -> ASGIApp:
    return JSONResponse({"error": message}, status)


def _paths_in(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        if "path" in value:
            yield value["path"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _paths_in(item)


async def _read(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_CALL:
            break
    return bytes(body)


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
