"""The manual against the code. To write docs/settings.md anew: python tests/test_docs.py"""

import json
import re
import shlex
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
import typer.main

from lab.cli import app
from lab.config.presets import PRESETS
from lab.config.stages import STAGES, RunConfig

HOME = Path(__file__).parents[1]
SETTINGS = HOME / "docs" / "settings.md"
PAGES = [*sorted(HOME.glob("*.md")), *sorted(HOME.glob("docs/*.md"))]
OPENING = """\
# Settings

These are the settings of a [training run](training.md). Give them as `KEY=VALUE` on the command line, as
keyword arguments in Python, in a YAML file with `--config`, or under "All settings" on the Train tab. The
defaults suit most runs. The [glossary](glossary.md#training) explains the main terms.

Each heading names the stages that its settings apply to. If a setting appears twice, the heading with fewer
stages wins. A default of "auto" means that the lab chooses the value, or that the feature is off. `lab show
NAME --json` gives the values that a run used.

Settings that TRL also has keep TRL's names. You can give any other option of the stage's TRL config too,
such as `weight_decay=0.01`. An unknown name is refused, and the message suggests the nearest known one.
"""


def row(name, field):
    default = (
        "required"
        if field.is_required()
        else "auto"
        if field.default is None
        else f"`{json.dumps(field.default)}`"
    )
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    among = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
    return f"| `{name}` | {default} | {field.description}{among} |"


def settings_page():
    """Each row stands once, under the stages that share it. A narrower section overrides a wider one."""
    users = {}
    for stage, config in STAGES.items():
        for name, field in [*RunConfig.model_fields.items(), *config.model_fields.items()]:
            users.setdefault(row(name, field), {})[stage] = None
    sections = {}
    for line, stages in sorted(users.items(), key=lambda item: -len(item[1])):
        sections.setdefault("Every stage" if len(stages) == len(STAGES) else ", ".join(stages), []).append(
            line
        )
    lines = [OPENING]
    for title, rows in sections.items():
        lines += [f"## {title}\n", "| Setting | Default | Meaning |\n|---|---|---|", *rows, ""]
    lines += [
        "## Presets\n",
        "A preset is a named group of settings. Give one as `preset=NAME`. Your own settings win.\n",
    ]
    lines += ["| Preset | For | Sets |\n|---|---|---|"]
    for name, preset in PRESETS.items():
        sets = ", ".join(f"`{key}={json.dumps(value)}`" for key, value in preset.settings.items())
        lines.append(f"| `{name}` | {preset.description} | {sets} |")
    return "\n".join(lines).replace('"`', "`").replace('="', "=").replace('`"', "`") + "\n"


def test_the_settings_page_matches_the_configs():
    assert SETTINGS.read_text() == settings_page(), "Run: python tests/test_docs.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", (HOME / "README.md").read_text())
    assert set(linked) == {page.name for page in HOME.glob("docs/*.md")}


def examples(page, spans=True):
    """The words after `lab` or `./run`, for each such line of a shell block, and each such span of code."""
    text = page.read_text().replace("\\\n", " ")
    blocks = re.findall(r"^ *```sh\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    quoted = re.findall(r"`((?:lab|\./run) [^`]+)`", text) if spans else []
    for line in [*"".join(blocks).splitlines(), *quoted]:
        if re.match(r" *(lab|\./run) (?!test|lint|notebook|[A-Z])", line):
            yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_use_commands_and_options_that_exist(page):
    for words in examples(page):
        command, rest = typer.main.get_command(app), iter(words)
        while hasattr(command, "commands"):
            command = command.commands[next(rest)]
        known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        used = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(rest)))
        assert used <= known, words


def test_the_tutorial_names_buttons_that_exist():
    sources = [*HOME.glob("apps/**/*"), *HOME.glob("lab/api/**/*")]
    code = "".join(path.read_text() for path in sources if path.suffix in (".py", ".js", ".html"))
    buttons = re.findall(r'[Pp]ress (?:"|\*\*)([^"*]+)', (HOME / "docs" / "tutorial.md").read_text())
    assert buttons
    for label in buttons:
        before_any_number = re.split(r" \d", label)[0]
        assert before_any_number in code, label


def test_the_architecture_names_files_that_exist():
    page = (HOME / "docs" / "architecture.md").read_text()
    paths = re.findall(r"`([a-z_]+/[a-z_/]+\.(?:py|js|txt))`", page)
    assert paths
    for path in paths:
        assert (HOME / "lab" / path).exists() or (HOME / path).exists(), path


if __name__ == "__main__":
    SETTINGS.write_text(settings_page())
