from itertools import count

import pytest

from lab.store.database import Database

_numbers = count()


@pytest.fixture
def db(tmp_path):
    return Database(tmp_path / "workspace")


@pytest.fixture(scope="module")
def shared_db(tmp_path_factory):
    """For many small cases, each in a dataset of its own `name`."""
    return Database(tmp_path_factory.mktemp("workspace"))


@pytest.fixture
def name():
    return f"d{next(_numbers)}"
