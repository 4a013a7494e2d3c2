"""What ruff cannot see: its PLC2701 allows a private import from within one top-level package."""

import ast
from pathlib import Path

HOME = Path(__file__).parents[1]


def test_the_apps_and_commands_import_no_private_name():
    private = [
        f"{file.relative_to(HOME)}: {alias.name}"
        for file in (*HOME.glob("apps/**/*.py"), *HOME.glob("lab/cli/**/*.py"))
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.name.startswith("_")
    ]
    assert private == []
