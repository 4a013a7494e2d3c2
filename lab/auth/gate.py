"""The login in front of an app. It sees every request, so no route can be left out."""

from html import escape
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from lab.auth.accounts import LOGIN_SECONDS, Accounts
from lab.errors import LabError

COOKIE = "lab_login"
"""Cookies ignore the port, so one login serves both apps."""

_FORM = "application/x-www-form-urlencoded"  # Neither app has a plain form of its own.
_PAGE = Path(__file__).parent / "login.html"
# The browser itself then refuses anything that is not from this server.
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; form-action 'self'"


class Gate:
    """ASGI middleware. A request that gets through has its `User` in `scope["user"]`."""

    def __init__(self, app: ASGIApp, accounts: Accounts, host: str) -> None:
        self._app, self._accounts, self._host = app, accounts, host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _POLICY
                if headers.get("content-type", "").startswith("text/html"):
                    headers["Cache-Control"] = "no-store"  # Or Back would show a page after its logout.
            await send(message)

        refusal = None if scope["type"] == "lifespan" else await self._refusal(scope, receive)
        if refusal and scope["type"] == "websocket":
            await WebSocketClose(code=1008)(scope, receive, send)
        else:
            await (refusal or self._app)(scope, receive, send_with_policy)

    async def _refusal(self, scope: Scope, receive: Receive) -> Response | None:
        """What to answer in the app's place, if anything."""
        connection = HTTPConnection(scope)
        host, token = connection.headers.get("host", ""), connection.cookies.get(COOKIE, "")
        try:
            origin = connection.headers.get("origin")
            if origin is not None and urlsplit(origin).netloc != host:
                raise LabError(
                    "This request came from another site. Behind a proxy, pass the Host header on."
                )
            scope["user"] = await run_in_threadpool(self._accounts.identify, self._host, host, token)
        except (LabError, ValueError) as error:
            return _page(403, str(error))
        if scope["path"] == "/log-out":
            await run_in_threadpool(self._accounts.log_out, token)
            return _redirect(connection, "./", "", 0)
        if scope.get("method") == "POST" and connection.headers.get("content-type") == _FORM:
            return await self._log_in(Request(scope, receive))
        if scope["user"]:
            return None
        if scope.get("method") == "GET":
            return _page(401)
        return JSONResponse({"error": "You are not logged in. Reload the page."}, 401)

    async def _log_in(self, request: Request) -> Response:
        fields = await request.form(max_files=0, max_fields=2)
        name, password = str(fields.get("name", "")).strip(), str(fields.get("password", ""))
        try:
            token = await run_in_threadpool(self._accounts.log_in, name, password)
        except LabError as error:
            return _page(401, str(error), name)
        # Back to the view that was asked for, which may be a shared link.
        view = f"./{request.url.path.rpartition('/')[2]}?{request.url.query}".rstrip("?")
        return _redirect(request, view, token, LOGIN_SECONDS)


def _redirect(request: HTTPConnection, address: str, token: str, seconds: int) -> Response:
    """Send the browser on, with `token` as its login."""
    if request.headers.get("sec-fetch-dest") == "iframe":
        # In a notebook's frame, a browser keeps only a cookie that is tied to the page around it.
        # It sends this header only over HTTPS and to loopback, which is where it accepts "Secure".
        reach = "SameSite=None; Secure; Partitioned"
    else:
        reach = "SameSite=Lax; Secure" if request.url.scheme == "https" else "SameSite=Lax"
    cookie = f"{COOKIE}={token}; Max-Age={seconds}; Path=/; HttpOnly; {reach}"
    return RedirectResponse(address, 303, {"Set-Cookie": cookie})


def _page(status: int, problem: str = "", name: str = "") -> Response:
    page = Template(_PAGE.read_text(encoding="utf-8")).substitute(
        problem=escape(problem), name=escape(name), hidden="" if status == 401 else "hidden"
    )
    return HTMLResponse(page, status)
