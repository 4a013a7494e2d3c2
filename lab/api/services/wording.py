"""Messages for a browser, which name a button where the terminal's name a command."""

import re

_BUTTONS = {
    "import": "the Data tab",
    "configure": "the Data tab",
    "generate": "the Generate tab",
    "train": "the Train tab",
    "wait": "the Train tab, which shows its progress",
    "resume": "its Resume button",
    "stop": "its Stop button",
    "delete": "its Delete button in the dashboard",
    "runs": "the dashboard",
    "compare": "the Compare tab",
    "round": "the button on the Home tab",
}
_COMMAND = re.compile(rf"( with|, or|Try)?: lab ({'|'.join(_BUTTONS)})\b.*$")
_TERMINAL_ONLY = re.compile(r", or run: lab judge\b.*$")
_LEADS = {" with": " with", ", or": ", or use", "Try": "Try", None: " in"}


def for_browser(message: object) -> str:
    said = _TERMINAL_ONLY.sub(".", str(message))
    return _COMMAND.sub(lambda found: f"{_LEADS[found[1]]} {_BUTTONS[found[2]]}.", said)
