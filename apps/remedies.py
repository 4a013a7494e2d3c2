"""An error as both apps word it: with the tab or button that mends it."""

from lab import LabError

_PLACES = {
    "import": "on the Data tab",
    "configure": "on the Data tab",
    "datasets": "on the Data tab",
    "generate": "on the Generate tab",
    "train": "on the Train tab",
    "wait": "on the Train tab",
    "compare": "on the Compare tab",
    "round": "on the Home tab",
    "resume": "with its Resume button",
    "stop": "with its Stop button",
    "delete": "with its Delete button in the dashboard",
    "runs": "in the dashboard",
    "verdicts": "in the dashboard",
}


def for_browser(error: LabError) -> str:
    """An action that has no button is left as a command."""
    if error.remedy and error.remedy.action == "judge":  # It is only ever offered in place of voting here.
        return error.problem
    if error.remedy and (place := _PLACES.get(error.remedy.action)):
        return f"{error.problem} {error.remedy.goal} {place}."
    return str(error)
