"""Accounts, and the login in front of the apps."""

from lab.api.workspace import Workspace
from lab.auth.accounts import Accounts, is_loopback
from lab.auth.gate import COOKIE, Gate
from lab.store.users import Role, User

__all__ = ["COOKIE", "Accounts", "Gate", "Role", "User", "accounts_of", "is_loopback"]


def accounts_of(workspace: Workspace) -> Accounts:
    return Accounts(workspace._db)
