import time

import pytest

from lab.auth import accounts
from lab.errors import LabError
from lab.store import users

PASSWORD = "correct horse"


def test_neither_a_password_nor_a_token_is_stored_as_given(db):
    accounts.add(db, "ann", PASSWORD, "admin")
    token = accounts.log_in(db, "Ann", PASSWORD)
    assert accounts.logged_in(db, token) == users.User("ann", "admin")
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
    accounts.add(db, "ann", PASSWORD)
    with pytest.raises(LabError, match=message):
        accounts.add(db, name, password)
    assert len(users.every(db)) == 1


@pytest.mark.parametrize("name", ["ann", "nobody"])
def test_failed_logins_are_throttled_whether_or_not_the_user_exists(db, monkeypatch, name):
    accounts.add(db, "ann", PASSWORD)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    for _ in range(5):
        with pytest.raises(LabError, match="name or the password"):
            accounts.authenticate(db, name, "guess")
    with pytest.raises(LabError, match="Try again in 30 s"):
        accounts.authenticate(db, name, PASSWORD)
    now += 31
    with pytest.raises(LabError, match="name or the password"):
        accounts.authenticate(db, name, "guess")
    with pytest.raises(LabError, match="Try again in 60 s"):
        accounts.authenticate(db, name.upper(), "guess")
    now += 61
    assert accounts.authenticate(db, "ann", PASSWORD).name == "ann"


@pytest.mark.parametrize("end", ["log out", "new password", "removal", "age"])
def test_a_login_ends(db, monkeypatch, end):
    accounts.add(db, "ann", PASSWORD)
    token = accounts.log_in(db, "ann", PASSWORD)
    later = time.time() + accounts.LOGIN_SECONDS + 1
    {
        "log out": lambda: accounts.log_out(db, token),
        "new password": lambda: accounts.set_password(db, "ann", "another one"),
        "removal": lambda: (accounts.remove(db, "ann"), accounts.add(db, "ann", PASSWORD)),
        "age": lambda: monkeypatch.setattr(time, "time", lambda: later),
    }[end]()
    assert accounts.logged_in(db, token) is None


def test_a_login_is_needed_off_loopback_and_wherever_there_are_accounts(db):
    for host in ("127.0.0.1", "localhost", "::1", "[::1]"):
        assert not accounts.login_required(db, host)
    for host in ("0.0.0.0", "::", "", "lab.example", "localhost.example"):
        assert accounts.login_required(db, host)
        with pytest.raises(LabError, match="lab user add"):
            accounts.check_address(db, host)
    accounts.add(db, "ann", PASSWORD)
    assert accounts.login_required(db, "127.0.0.1")
    accounts.check_address(db, "0.0.0.0")
