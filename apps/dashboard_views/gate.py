"""The workspace that the dashboard shows, and the login in front of it."""

from functools import cache

import streamlit as st
from starlette.types import ASGIApp

from lab import Workspace
from lab.api.services.accounts import COOKIE, Gate, User, accounts_of


@cache
def workspace() -> Workspace:
    return Workspace()


def guarded(app: ASGIApp) -> ASGIApp:
    """Every route behind the login: pages, their socket and downloads alike."""
    return Gate(app, accounts_of(workspace()), address())


def viewer() -> User | None:
    """Asked afresh each time, so that a logout or a change of role reaches pages that are already open."""
    asked_for, token = st.context.headers.get("host", "localhost"), st.context.cookies.get(COOKIE, "")
    return accounts_of(workspace()).identify(address(), asked_for, token)


def address() -> str:
    return st.get_option("server.address") or ""
