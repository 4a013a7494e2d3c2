"""Every package that is imported is declared, so that none is installed only because another needs it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HOME = Path(__file__).parents[1]


def in_pyproject():
    project = tomllib.loads((HOME / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    return [*project["dependencies"], *extras]


def in_requirements():
    lines = [line for file in HOME.glob("requirements*.txt") for line in file.read_text("utf-8").splitlines()]
    return [line for line in lines if line[:1].isalpha()]


def imported_in(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("folders", "requirements"),
    [(["lab", "apps"], in_pyproject()), (["tests", "benchmarks"], in_pyproject() + in_requirements())],
    ids=["product", "tests and benchmarks"],
)
def test_every_imported_package_is_declared(folders, requirements):
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    own = {"lab", *(path.stem for top in ("apps", "tests", "benchmarks") for path in (HOME / top).iterdir())}
    providers = packages_distributions()
    undeclared = {
        module: str(file.relative_to(HOME))
        for folder in folders
        for file in (HOME / folder).rglob("*.py")
        for module in set(imported_in(file)) - own - sys.stdlib_module_names
        if declared.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    }
    assert undeclared == {}
