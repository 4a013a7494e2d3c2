"""A workspace stored by a release opens, whole, in every later one."""

import json
import shutil

import pytest

import lab
from lab.auth import accounts
from lab.store import migrations
from stored_workspace import FOLDER, PASSWORD, contents


def assert_kept(then, now):
    """A later release may add keys, but no rows."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_kept(value, now[key])
    elif isinstance(then, list):
        for old, new in zip(then, now, strict=True):
            assert_kept(old, new)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("version", range(1, migrations.latest_version() + 1))
def test_a_stored_workspace_opens_whole_and_can_be_built_on(version, tmp_path, in_process):
    shutil.unpack_archive(FOLDER / f"v{version}.zip", tmp_path)
    ws = lab.Workspace(tmp_path)
    assert_kept(json.loads((tmp_path / "expected.json").read_text()), contents(ws))
    assert accounts.authenticate(ws._db, "rater-1", PASSWORD).role == "rater"
    assert ws.run("tuned").clone(model="tuned").status == "finished"
