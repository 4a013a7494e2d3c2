"""The manual against the code. To write docs/settings.md anew: python tests/test_docs.py"""

import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

from lab.config.presets import PRESETS
from lab.config.stages import STAGES, RunConfig

HOME = Path(__file__).parents[1]
SETTINGS = HOME / "docs" / "settings.md"
OPENING = """\
# Settings

Settings that TRL also has keep TRL's names. Any other option of the stage's TRL config can be given too, such
as `weight_decay=0.01`, and an unknown one is refused with the nearest known. Where the default is "auto",
the lab chooses or the feature is off, and `lab show NAME --json` gives what a run used.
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
    lines += ["## Presets\n", "Give one as `preset=NAME`. A setting of your own wins over it.\n"]
    lines += ["| Preset | For | Sets |\n|---|---|---|"]
    for name, preset in PRESETS.items():
        sets = ", ".join(f"`{key}={json.dumps(value)}`" for key, value in preset.settings.items())
        lines.append(f"| `{name}` | {preset.description} | {sets} |")
    return "\n".join(lines).replace('"`', "`").replace('="', "=").replace('`"', "`") + "\n"


def test_the_settings_page_matches_the_configs():
    assert SETTINGS.read_text() == settings_page(), "Run: python tests/test_docs.py"


@pytest.mark.parametrize(
    "page", [*sorted(HOME.glob("*.md")), *sorted(HOME.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


if __name__ == "__main__":
    SETTINGS.write_text(settings_page())
