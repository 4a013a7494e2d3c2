"""A program that follows a release's user docs keeps working. `surface.txt` lists what they showed.

Run this with LAB_RECORD_SURFACE=1 for a release, to add what its docs show. A line is removed only for a
break whose upgrade step is in CHANGELOG.md. Whatever the docs do not show may change.
"""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import lab
import tiny
from lab.cli import app
from lab.config.presets import PRESETS
from lab.config.stages import STAGES
from lab.scoring import builtin

RECORD = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[2]


def words_in_the_docs(root):
    """Those that are set as code. A flag counts for the argument of the same name, and the other way."""
    pages = [page.read_text() for page in (root / "README.md", *root.glob("docs/*.md"))]
    code = [span for page in pages for _, span in re.findall(r"(```|`)(.+?)\1", page, re.DOTALL)]
    for notebook in root.glob("notebooks/*.ipynb"):
        cells = json.loads(notebook.read_text())["cells"]
        code += ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return names_in(" ".join(code))


def names_in(text):
    return {word.replace("-", "_") for word in re.findall(r"\w[\w-]*", text)}


def is_shown(fact, words):
    """Whether the docs use every name in it. An argument that can be given by position needs no name."""
    if call := re.fullmatch(r"(?:\w+\.)?(\w+)\((\**)(\w+).*?( at \d+)?\)", fact):
        function, stars, argument, position = call.groups()
        return function in words and bool(stars or position or argument in words)
    return names_in(re.sub(r"^(\w+ |\w+\.)| argument \d+| required$", "", fact)) - {"Round"} <= words


def commands(group=None, path="lab"):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def parameters(name, function):
    for place, (key, one) in enumerate(inspect.signature(function).parameters.items()):
        if key != "self":
            position = f" at {place}" if one.kind is one.POSITIONAL_OR_KEYWORD else ""
            stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
            default = "" if one.default is one.empty else f"={one.default!r}"
            yield f"{name}({stars}{key}{default}{position})"


def python_facts(instances):
    for name in lab.__all__:
        own = getattr(lab, name)
        members = {*vars(own), *vars(instances.get(name, own)), *getattr(own, "__dataclass_fields__", ())}
        if name in ("Workspace", "LiveCallback"):
            yield from parameters(name, own)
        for member in members - {member for member in members if member.startswith("_")}:
            yield f"{name}.{member}"
            if inspect.isfunction(function := getattr(own, member, None)) and name != "LiveCallback":
                yield from parameters(f"{name}.{member}", function)


def command_facts():
    for path, command in commands():
        yield path
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        for one in command.params:
            words = [f"argument {arguments.index(one)}"] if one in arguments else one.opts
            yield from (f"{path} {word}{' required' * one.required}" for word in words)
    yield from (f"setting {stage} {key}" for stage, config in STAGES.items() for key in config.model_fields)
    yield from (f"preset {name}" for name in PRESETS)
    yield from (f"scorer {name}" for name in builtin.NAMES)


def keys(value, path):
    if isinstance(value, list):
        return {f"{path}[]", *(key for item in value for key in keys(item, f"{path}[]"))}
    if not isinstance(value, dict) or path.endswith(
        (".config", ".summary", ".settings", ".people", ".scorers", ".raters", ".sources")
    ):
        return {path}
    return {found for key, item in value.items() for found in keys(item, f"{path}.{key}")}


@pytest.fixture
def json_facts(cli, voted, tiny_model, in_process, tmp_path):
    (tmp_path / "rows.csv").write_text(
        "prompt,response_a,response_b,x,y\nOne?,yes,no,a,a\nTwo?,yes,no,b,a\nThree?,yes,no,b,b\n,,x,,\n"
    )
    (tmp_path / "p.yaml").write_text(
        f"stages: [{{stage: sft, name: s, dataset: taste, model: {tiny_model}}}]"
    )
    (tmp_path / "near.csv").write_text("prompt,response\nWhy tea?,Why not tea?\n")
    (tmp_path / "far.csv").write_text(
        "prompt,response\nWhy tea?,Rain.\n"
    )  # It gives a check a worst example.
    short = f"--model {tiny_model} --dataset taste max_steps=1 samples=0"
    lines = [
        f"import {tmp_path}/rows.csv --dataset d --split train --map winner=x --map winner=y",
        "agreement d",
        "export d --as pairs",
        "export d --as votes",
        f"generate d --model {tiny_model} -n 2 --max-new-tokens 3",
        "judge d --scorer shorter",
        f"train dpo --name t {short}",
        f"train reward --name r {short}",
        f"sweep sft {short} seed=0,1",
        f"pipeline {tmp_path}/p.yaml max_steps=1",
        *("runs", "show t", "wait t", "stop t", "metrics t", "score r text", "evaluate r --dataset taste"),
        f"compare t s {tiny_model} --dataset taste --scorer shorter --max-new-tokens 3",
        *(
            f"import {tmp_path}/{source}.csv --dataset logs --split test --as responses --source {source}"
            for source in ("near", "far")
        ),
        "compare answers:far answers:near --dataset logs --scorer shorter",
        "datasets",
        "chat t Hello --max-new-tokens 3",
        f"save t {tmp_path}/saved",
        f"backup {tmp_path}/copy",
        "configure d",
        f"round taste --model {tiny_model} --votes 4 --scorer shorter --max-new-tokens 3 max_steps=1",
    ]
    facts = set()
    for line in lines:
        code, out, err = cli(*line.split(), "--workspace", voted.path, "--json")
        assert code == 0, err
        facts |= keys(json.loads(out), f"json {line.split()[0]}")
    return facts


def test_what_the_docs_of_a_release_showed_is_still_there(json_facts, voted):
    data, run = tiny.add_rows(voted, "new", [{"prompt": "Hello"}]), voted.run("t")
    instances = {"Workspace": voted, "Dataset": data, "Run": run, "Comparison": voted.comparisons()[0]}
    (one,) = voted.dataset("taste").rounds()
    frames = [data.prompts, data.responses, data.votes, run.metrics, run.samples, run.rollouts]
    frames += [one.pairs, one.answers]
    columns = (f"column {frame.__qualname__} {column}" for frame in frames for column in frame())
    counts = (f"Dataset.counts.{field.name}" for field in dataclasses.fields(data.counts))
    counts = (*counts, *(f"round.{name}" for name in dir(one) if not name.startswith("_")))
    now = {*python_facts(instances), *command_facts(), *json_facts, *columns, *counts}
    recorded = set(RECORD.read_text().splitlines())
    if os.environ.get("LAB_RECORD_SURFACE"):
        words = words_in_the_docs(ROOT)
        recorded |= {fact for fact in now if is_shown(fact, words)}
        RECORD.write_text("\n".join(sorted(recorded)) + "\n")
    assert sorted(recorded - now) == [], "Programs that follow a release's docs may rely on these."


def test_every_command_takes_workspace_and_json():
    for path, command in commands():
        assert {"--workspace", "--json"} <= {word for one in command.params for word in one.opts}, path


def test_the_reference_names_every_command_and_python_name():
    manual = (ROOT / "docs" / "reference.md").read_text()
    assert [path for path, _ in commands() if path not in manual] == []
    classes = (lab.Workspace, lab.Dataset, lab.Run, lab.Comparison, lab.PPOCallback)
    names = [*lab.__all__, *(name for own in classes for name in vars(own) if not name.startswith("_"))]
    assert [name for name in names if f"`{name}" not in manual] == []


def test_the_lab_and_its_help_start_without_torch(tmp_path):
    script = (
        "import sys, lab, lab.cli; ws = lab.Workspace(sys.argv[1]); ws.runs(); ws.comparisons();"
        "lab.cli.app(['--help'], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, capture_output=True)
