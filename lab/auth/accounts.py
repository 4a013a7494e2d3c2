"""Who may use the apps: accounts, passwords and logins."""

import ipaddress
import secrets
import threading
import time
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from lab.errors import LabError, unknown
from lab.names import check_name, is_name
from lab.progress import duration
from lab.store import users
from lab.store.database import Database
from lab.store.users import Role, User
from lab.types import digest

LOGIN_SECONDS = 30 * 24 * 3600
_SHORTEST_PASSWORD = 8
_FREE_FAILURES = 5
_FIRST_WAIT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 900
_FORGET_FAILURES_SECONDS = 24 * 3600
_WRONG = "The name or the password is wrong."

_hasher = PasswordHasher()
_hashing = threading.Semaphore(2)  # Each hash takes 64 MB, so a flood of logins must take turns.


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def login_required(db: Database, host: str) -> bool:
    """Whether an app that listens on `host` must ask who is there."""
    return not is_loopback(host) or bool(users.every(db))


def check_address(db: Database, host: str) -> None:
    """Refuse to serve other machines while nobody could log in."""
    if not is_loopback(host) and not users.every(db):
        raise LabError(
            f"Other machines can reach {host or 'that address'}, so the apps need accounts. "
            "Make the first with: lab user add NAME --admin"
        )


def find(db: Database, name: str) -> User:
    if user := users.get(db, name):
        return user
    raise unknown("user", name, (user.name for user in users.every(db)), "List them with: lab user list")


def add(db: Database, name: str, password: str, role: Role = "rater") -> User:
    user = User(check_name("user", name), role)
    if not users.add(db, user, _hashed(password)):
        raise LabError(f'There is already a user "{name}". Set a new password with: lab user password {name}')
    return user


def set_password(db: Database, name: str, password: str) -> User:
    """Also logs the user out everywhere, and ends any wait after failed logins."""
    user = find(db, name)
    users.set_password(db, user.name, _hashed(password))
    users.clear_failures(db, user.name)
    return user


def set_role(db: Database, name: str, role: Role) -> User:
    users.set_role(db, find(db, name).name, role)
    return find(db, name)


def remove(db: Database, name: str) -> User:
    """The user's votes stay."""
    user = find(db, name)
    users.remove(db, user.name)
    return user


def authenticate(db: Database, name: str, password: str) -> User:
    """The user, or a `LabError` to show at the login form. Repeated failures must wait ever longer."""
    if not is_name(name):
        raise LabError(_WRONG)
    # An attempt counts as failed until it succeeds, so that guesses sent at once are all counted.
    with db.transaction():
        failures, latest = users.failures(db, name)
        if failures >= _FREE_FAILURES:
            wait = min(_FIRST_WAIT_SECONDS * 2 ** (failures - _FREE_FAILURES), _LONGEST_WAIT_SECONDS)
            if (left := latest + wait - time.time()) > 0:
                raise LabError(f"Too many failed logins. Try again in {duration(max(left, 1))}.")
        users.add_failure(db, name, forget_before=time.time() - _FORGET_FAILURES_SECONDS)
    try:
        with _hashing:
            _hasher.verify(users.password_hash(db, name) or _decoy(), password)
    except VerificationError:
        raise LabError(_WRONG) from None
    users.clear_failures(db, name)
    return find(db, name)


def log_in(db: Database, name: str, password: str) -> str:
    """A token for the browser to keep. It outlives a restart of the app."""
    user, token = authenticate(db, name, password), secrets.token_urlsafe(32)
    users.add_login(db, digest(token), user.name, time.time() + LOGIN_SECONDS)
    return token


def logged_in(db: Database, token: str) -> User | None:
    return users.logged_in(db, digest(token))


def log_out(db: Database, token: str) -> None:
    users.remove_login(db, digest(token))


def _hashed(password: str) -> str:
    if len(password) < _SHORTEST_PASSWORD:
        raise LabError(f"The password is too short. Use at least {_SHORTEST_PASSWORD} characters.")
    return _hasher.hash(password)


@cache
def _decoy() -> str:
    """Checked in place of a missing user's hash, so that the time taken does not say who exists."""
    return _hasher.hash(secrets.token_urlsafe())
