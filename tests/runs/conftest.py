import textwrap

import pytest

from lab.runs import control
from recorded_runs import make_run

PRELUDE = """
import os, subprocess, sys, time
from pathlib import Path
from lab.runs.folder import RunFolder
folder = RunFolder(Path(sys.argv[-1]))
def until(path):
    while not path.exists():
        time.sleep(0.05)
"""


@pytest.fixture
def launch(ws, tmp_path, monkeypatch):
    """Start a run under a real supervisor, with a few lines of Python in place of the trainer."""
    hook = tmp_path / "hook"
    hook.mkdir()
    (hook / "sitecustomize.py").write_text(
        "import runpy, sys\n"
        "if 'lab.worker' in sys.orig_argv:\n"
        "    sys.argv = sys.orig_argv\n"
        "    runpy.run_path(sys.argv[-1] + '/script.py')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(hook))

    def start(name, script, device="cpu", **spec):
        folder = make_run(
            ws.path,
            name,
            status="stopped",
            config={"num_nodes": 1, "strategy": "single", "devices": ["cpu"]},
            **spec,
        )
        (folder.path / "script.py").write_text(PRELUDE + textwrap.dedent(script) + "\nos._exit(0)")
        control.launch(folder, [device])
        return ws.run(name)

    return start
