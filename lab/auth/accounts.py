"""Who may use the apps: accounts, passwords and logins."""

import ipaddress
import secrets
import threading
import time
from functools import cache
from urllib.parse import urlsplit

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from lab.errors import LabError, Remedy, unknown
from lab.names import check_name, is_name
from lab.progress import duration
from lab.store import users
from lab.store.database import Database
from lab.store.users import Role, User
from lab.types import digest

ANYONE = User("", "admin")
"""Whoever is at the keyboard, on loopback, while there are no accounts."""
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


class Accounts:
    def __init__(self, db: Database) -> None:
        self._db = db

    def users(self) -> list[User]:
        return users.every(self._db)

    def check_address(self, host: str) -> None:
        """Refuse to serve other machines while nobody could log in."""
        if not is_loopback(host) and not self.users():
            raise LabError(
                f"Other machines can reach {host or 'that address'}, so the apps need accounts.",
                Remedy("Make the first", "user", "add NAME --admin"),
            )

    def find(self, name: str) -> User:
        if user := users.get(self._db, name):
            return user
        raise unknown("user", name, (user.name for user in self.users()), Remedy("List them", "user", "list"))

    def add(self, name: str, password: str, role: Role = "rater") -> User:
        user = User(check_name("user", name), role)
        if not users.add(self._db, user, _hashed(password)):
            raise LabError(
                f'There is already a user "{name}".', Remedy("Set a new password", "user", f"password {name}")
            )
        return user

    def set_password(self, name: str, password: str) -> User:
        """Also logs the user out everywhere, and ends any wait after failed logins."""
        user = self.find(name)
        users.set_password(self._db, user.name, _hashed(password))
        users.clear_failures(self._db, user.name)
        return user

    def set_role(self, name: str, role: Role) -> User:
        users.set_role(self._db, self.find(name).name, role)
        return self.find(name)

    def remove(self, name: str) -> User:
        """The user's votes stay."""
        user = self.find(name)
        users.remove(self._db, user.name)
        return user

    def authenticate(self, name: str, password: str) -> User:
        """The user, or a `LabError` to show at the login form. Repeated failures must wait ever longer."""
        if not is_name(name):
            raise LabError(_WRONG)
        # An attempt counts as failed until it succeeds, so that guesses sent at once are all counted.
        with self._db.transaction():
            failures, latest = users.failures(self._db, name)
            if failures >= _FREE_FAILURES:
                wait = min(_FIRST_WAIT_SECONDS * 2 ** (failures - _FREE_FAILURES), _LONGEST_WAIT_SECONDS)
                if (left := latest + wait - time.time()) > 0:
                    raise LabError(f"Too many failed logins. Try again in {duration(max(left, 1))}.")
            users.add_failure(self._db, name, forget_before=time.time() - _FORGET_FAILURES_SECONDS)
        try:
            with _hashing:
                _hasher.verify(users.password_hash(self._db, name) or _decoy(), password)
        except VerificationError:
            raise LabError(_WRONG) from None
        users.clear_failures(self._db, name)
        return self.find(name)

    def log_in(self, name: str, password: str) -> str:
        """A token for the browser to keep. It outlives a restart of the app."""
        user, token = self.authenticate(name, password), secrets.token_urlsafe(32)
        users.add_login(self._db, digest(token), user.name, time.time() + LOGIN_SECONDS)
        return token

    def identify(self, listening_on: str, asked_for: str, token: str) -> User | None:
        """Who holds `token`, having sent the Host header `asked_for`. None if they must log in."""
        # DNS rebinding: a page elsewhere can point its own name at loopback, so that name counts as well.
        addresses = listening_on, urlsplit(f"//{asked_for}").hostname or ""
        if all(map(is_loopback, addresses)) and not self.users():
            return ANYONE
        for address in addresses:
            self.check_address(address)
        return users.logged_in(self._db, digest(token))

    def log_out(self, token: str) -> None:
        users.remove_login(self._db, digest(token))


def _hashed(password: str) -> str:
    if len(password) < _SHORTEST_PASSWORD:
        raise LabError(f"The password is too short. Use at least {_SHORTEST_PASSWORD} characters.")
    return _hasher.hash(password)


@cache
def _decoy() -> str:
    """Checked in place of a missing user's hash, so that the time taken does not say who exists."""
    return _hasher.hash(secrets.token_urlsafe())
