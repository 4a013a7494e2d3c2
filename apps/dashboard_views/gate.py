"""The login in front of every route of the dashboard: pages, their socket and downloads alike."""

from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import streamlit as st
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from dashboard_views.markup import callout, heading, tag
from lab import LabError, Workspace
from lab.rating import accounts
from lab.store.users import User

COOKIE = "lab_login"
"""The rating app's too, so that one login serves both."""
STYLE = Path(__file__).parent / "style.css"
# The browser itself then refuses anything that is not from this server.
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; form-action 'self'"


@cache
def workspace() -> Workspace:
    return Workspace()


def identify(token: str, host: str) -> User | None:
    """Who holds `token`, having asked for `host`. Where no login is needed, a nameless admin."""
    db = workspace()._db
    # A page elsewhere can point its own name at loopback, so the name asked for counts as well.
    addresses = st.get_option("server.address") or "", urlsplit(f"//{host}").hostname or ""
    for address in addresses:
        accounts.check_address(db, address)
    if any(accounts.login_required(db, address) for address in addresses):
        return accounts.logged_in(db, token)
    return User("", "admin")


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        open_to_all = scope["type"] == "lifespan" or scope["path"] == "/_stcore/health"
        refusal = None if open_to_all else await _refusal(scope, receive)
        if refusal and scope["type"] == "websocket":
            await WebSocketClose(code=1008)(scope, receive, send)
        else:
            await (refusal or self._app)(scope, receive, send_with_policy)


async def _refusal(scope: Scope, receive: Receive) -> Response | None:
    """What to answer in the app's place, if anything."""
    connection = HTTPConnection(scope)
    token = connection.cookies.get(COOKIE, "")
    try:
        user = await run_in_threadpool(identify, token, connection.headers.get("host", ""))
    except (LabError, ValueError) as error:
        return _page(403, callout("bad", "The dashboard cannot be opened", str(error)))
    if scope["path"] == "/log-out":
        await run_in_threadpool(accounts.log_out, workspace()._db, token)
        response = RedirectResponse("./", 303)
        response.delete_cookie(COOKIE)
        return response
    if user:
        return None
    return await _log_in(Request(scope, receive)) if scope.get("method") == "POST" else _form()


async def _log_in(request: Request) -> Response:
    fields = await request.form(max_files=0, max_fields=2)
    name, password = str(fields.get("name", "")).strip(), str(fields.get("password", ""))
    try:
        token = await run_in_threadpool(accounts.log_in, workspace()._db, name, password)
    except LabError as error:
        return _form(name, str(error))
    # Back to the view that was asked for, which may be a shared link.
    response = RedirectResponse(
        f"./{request.url.path.rpartition('/')[2]}?{request.url.query}".rstrip("?"), 303
    )
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, token, accounts.LOGIN_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


def _form(name: str = "", problem: str = "") -> Response:
    password = tag("input", name="password", type="password", autocomplete="current-password", required="")
    form = tag(
        "form.stack",
        callout("bad", None, problem) if problem else None,
        tag("label", "Name", tag("input", name="name", value=name, autofocus="", required="")),
        tag("label", "Password", password),
        tag("button", "Log in"),
        method="post",
    )
    return _page(401, form)


def _page(status: int, content: str) -> Response:
    body = tag("body.lab.gate", tag(".card.stack", heading("RLHF Lab", "The dashboard"), content))
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>RLHF Lab</title>'
    page = f"<!doctype html>{head}<style>{STYLE.read_text(encoding='utf-8')}</style>{body}"
    return HTMLResponse(page, status, {"Cache-Control": "no-store"})
