import pytest

from lab.store.database import Database


@pytest.fixture
def db(tmp_path):
    return Database(tmp_path / "workspace")
