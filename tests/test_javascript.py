"""The apps' JavaScript, under Deno's linter."""

import json
import os
import subprocess
from pathlib import Path

from deno import find_deno_bin

APPS = Path(__file__).parents[1] / "apps"
RULES = "no-undef,eqeqeq,no-eval,no-self-compare,no-throw-literal"  # Beside the recommended ones.
# Deno knows its own globals, which lack these.
IN_A_BROWSER = ["document", "history", "getComputedStyle", "matchMedia", "Plotly"]
IN_A_BROWSER += ["MutationObserver", "PopStateEvent", "ResizeObserver"]


def findings(folder, cache):
    command = [find_deno_bin(), "lint", "--json", "--no-config", f"--rules-include={RULES}", folder]
    env = {**os.environ, "DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(cache)}
    found = json.loads(subprocess.run(command, env=env, capture_output=True, text=True).stdout)
    expected = [f"{name} is not defined" for name in IN_A_BROWSER]
    return found["errors"] + [
        f"{one['filename']}:{one['range']['start']['line']}: {one['message']}"
        for one in found["diagnostics"]
        if one["message"] not in expected
    ]


def test_the_apps_javascript_is_clean(tmp_path):
    assert findings(APPS, tmp_path) == []


def test_the_linter_finds_a_name_that_was_never_imported(tmp_path):
    (tmp_path / "slip.js").write_text("document.title = count(2);")
    (found,) = findings(tmp_path, tmp_path / "cache")
    assert found.endswith("slip.js:1: count is not defined")
