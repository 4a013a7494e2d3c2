"""Run folders of earlier formats are migrated once, and what a released migration does never changes."""

import ast
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lab
from lab import worker
from lab.runs import formats
from lab.runs.folder import find
from lab.runs.formats import migration
from lab.store import migrations
from recorded_runs import make_run
from stored_workspace import FOLDER

PACKAGE = Path(lab.__file__).parent
JUDGE = "llm:http://10.0.0.1/v1?model=m&rubric=/home/someone/rules.txt"
RELEASED = {
    "store/schema/v1": "9dbfb6ac682d1362",
    "store/schema/v2": "e2b0bb6794357317",
    "frozen/judge_names.py": "b3fdb74e889a3e8e",
}
"""Add each release's steps. Never edit a value."""


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(FOLDER / "v1-ppo.zip", tmp_path / "old")
    return tmp_path / "old"


@pytest.fixture
def add_step(tmp_path, monkeypatch):
    def add(body):
        steps = shutil.copytree(formats.STEPS, tmp_path / "formats")
        (steps / f"v{formats.CURRENT}" / "z.py").write_text(f"def migrate(spec, folder):\n    {body}\n")
        monkeypatch.setattr(formats, "STEPS", steps)

    return add


def stored(root, run="stopped"):
    return json.loads((root / "runs" / run / "run.json").read_text())


def rewrite(root, run, **changes):
    spec = {key: value for key, value in (stored(root, run) | changes).items() if value is not ...}
    (root / "runs" / run / "run.json").write_text(json.dumps(spec))


def test_opening_a_workspace_migrates_each_run_once(old):
    lab.Workspace(old)
    files = sorted(old.glob("runs/*/run.json"))
    assert [json.loads(file.read_text())["format"] for file in files] == [formats.CURRENT] * 4
    written = [file.stat().st_ino for file in files]
    lab.Workspace(old)
    assert [file.stat().st_ino for file in files] == written


def test_a_run_of_format_1_keeps_its_recipe_and_its_judge_loses_its_address(old):
    data = stored(old, "scorer")["data"] | {"scorers": {JUDGE: 3}}
    rewrite(old, "scorer", stage="dpo", config={"exclude_raters": [JUDGE]}, data=data, rewards=[JUDGE])
    assert lab.Workspace(old).run("scorer").strength == 1
    spec, name = stored(old, "scorer"), "llm:m#c6ec9f?rubric=rules.txt"
    assert (spec["config"]["strength"], spec["config"]["recipe"]) == (1, "standard")
    assert (spec["data"]["scorers"], spec["rewards"]) == ({name: 3}, [name])
    assert spec["config"]["exclude_raters"] == [name]


def test_the_old_default_length_becomes_the_labs_choice_and_the_run_still_shows_it(old):
    assert lab.Workspace(old).run("tuned").config["max_length"] == 1024
    assert stored(old, "tuned")["config"]["max_length"] is None


def test_a_migration_that_is_cut_short_leaves_the_old_format_and_is_done_again(old, add_step, monkeypatch):
    add_step("spec['config']['seed'] = spec['config'].get('seed', 0) + 1; return {'added/file.txt': b'text'}")
    before = stored(old, "scorer")

    def killed(path, value):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(migration, "write_json", killed)
        migration.migrate_run(find(old, "scorer"))
    assert stored(old, "scorer") == before
    assert lab.Workspace(old).run("scorer").config["seed"] == before["config"]["seed"] + 1
    assert (old / "runs/scorer/added/file.txt").read_text() == "text"


def test_processes_that_open_an_old_workspace_together_migrate_it_as_one_would(old, tmp_path):
    alone = lab.Workspace(shutil.copytree(old, tmp_path / "alone")).path
    script = "import sys, lab; assert lab.Workspace(sys.argv[1]).run('stopped').status == 'stopped'"
    started = [subprocess.Popen([sys.executable, "-c", script, old]) for _ in range(3)]
    assert [process.wait() for process in started] == [0, 0, 0]
    assert stored(old) == stored(alone)


def test_the_worker_migrates_an_old_folder_without_opening_the_database(old, monkeypatch):
    database = (old / "lab.db").read_bytes()
    monkeypatch.setattr(sys, "argv", ["worker", str(old / "runs" / "tuned")])
    worker.main()
    assert stored(old, "tuned")["format"] == formats.CURRENT
    assert (old / "lab.db").read_bytes() == database


@pytest.mark.parametrize("waited_for", [True, False])
def test_a_run_that_an_earlier_release_is_training_is_read_and_left_until_it_ends(old, waited_for):
    folder = make_run(old, "live", status="running")
    rewrite(old, "live", format=...)
    run = lab.Workspace(old).run("live")
    assert run.config["recipe"] == "standard"
    assert "format" not in stored(old, "live")
    folder.end("stopped")
    if waited_for:
        run.wait()
    else:
        lab.Workspace(old)
    assert stored(old, "live")["format"] == formats.CURRENT


def test_a_damaged_run_is_left_as_it_is(old):
    rewrite(old, "stopped", data=None)
    before = stored(old)
    assert lab.Workspace(old).run("stopped").status == "damaged"
    assert stored(old) == before


def test_a_run_of_a_newer_format_is_refused_untouched(old, monkeypatch):
    rewrite(old, "stopped", format=formats.CURRENT + 1, later_field=1)
    before = stored(old)
    monkeypatch.setattr(sys, "argv", ["worker", str(old / "runs" / "stopped")])
    with pytest.raises(SystemExit, match="newer RLHF Lab"):
        worker.main()
    with pytest.raises(lab.LabError, match="newer RLHF Lab"):
        lab.Workspace(old)
    assert stored(old) == before


def test_migrations_import_no_live_code():
    steps = [*migrations.SCHEMA.glob("v*/*.py"), *formats.STEPS.glob("v*/*.py"), *PACKAGE.glob("frozen/*.py")]
    assert steps
    for step in steps:
        for node in ast.walk(ast.parse(step.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                for module in modules:
                    standard = module.partition(".")[0] in sys.stdlib_module_names
                    assert standard or module.startswith("lab.frozen"), f"{step} imports {module}."


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_migration_is_never_changed(name):
    path = PACKAGE / name
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    text = "".join(file.name + file.read_text(encoding="utf-8") for file in files)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == RELEASED[name]
