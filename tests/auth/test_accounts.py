import time

import pytest

from lab.auth import accounts
from lab.auth.accounts import Accounts
from lab.errors import LabError
from lab.store import users

PASSWORD = "correct horse"


@pytest.fixture
def db(ws):
    return ws._db


def test_neither_a_password_nor_a_token_is_stored_as_given(db):
    Accounts(db).add("ann", PASSWORD, "admin")
    token = Accounts(db).log_in("Ann", PASSWORD)
    assert Accounts(db).identify("localhost", "localhost", token) == users.User("ann", "admin")
    assert users.password_hash(db, "ann").startswith("$argon2id$")
    stored = b"".join(path.read_bytes() for path in db.root.glob("lab.db*"))
    assert PASSWORD.encode() not in stored
    assert token.encode() not in stored


@pytest.mark.parametrize(
    ("name", "password", "message"),
    [
        ("ANN", PASSWORD, "already"),
        ("../x", PASSWORD, "cannot be a user name"),
        ("bob", "short", "too short"),
    ],
)
def test_a_bad_account_is_refused(db, name, password, message):
    Accounts(db).add("ann", PASSWORD)
    with pytest.raises(LabError, match=message):
        Accounts(db).add(name, password)
    assert len(users.every(db)) == 1


@pytest.mark.parametrize("name", ["ann", "nobody"])
def test_failed_logins_are_throttled_whether_or_not_the_user_exists(db, monkeypatch, name):
    Accounts(db).add("ann", PASSWORD)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    for _ in range(5):
        with pytest.raises(LabError, match="name or the password"):
            Accounts(db).authenticate(name, "guess")
    with pytest.raises(LabError, match="Try again in 30 s"):
        Accounts(db).authenticate(name, PASSWORD)
    now += 31
    with pytest.raises(LabError, match="name or the password"):
        Accounts(db).authenticate(name, "guess")
    with pytest.raises(LabError, match="Try again in 60 s"):
        Accounts(db).authenticate(name.upper(), "guess")
    now += 61
    assert Accounts(db).authenticate("ann", PASSWORD).name == "ann"


@pytest.mark.parametrize("end", ["log out", "new password", "removal", "age"])
def test_a_login_ends(db, monkeypatch, end):
    Accounts(db).add("ann", PASSWORD)
    token = Accounts(db).log_in("ann", PASSWORD)
    later = time.time() + accounts.LOGIN_SECONDS + 1
    {
        "log out": lambda: Accounts(db).log_out(token),
        "new password": lambda: Accounts(db).set_password("ann", "another one"),
        "removal": lambda: (Accounts(db).remove("ann"), Accounts(db).add("ann", PASSWORD)),
        "age": lambda: monkeypatch.setattr(time, "time", lambda: later),
    }[end]()
    assert Accounts(db).identify("localhost", "localhost", token) is None


def test_a_login_is_needed_off_loopback_and_wherever_there_are_accounts(db):
    for host in ("127.0.0.1", "localhost", "::1", "[::1]"):
        assert Accounts(db).identify(host, "localhost", "") == accounts.ANYONE
    for host in ("0.0.0.0", "::", "", "lab.example", "localhost.example"):
        with pytest.raises(LabError, match="need accounts"):
            Accounts(db).identify(host, "localhost", "")
        with pytest.raises(LabError, match="lab user add"):
            Accounts(db).check_address(host)
    Accounts(db).add("ann", PASSWORD)
    assert Accounts(db).identify("127.0.0.1", "localhost", "") is None
    Accounts(db).check_address("0.0.0.0")
