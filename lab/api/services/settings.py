"""A dataset's settings, changed one at a time by admins whose pages may be out of date."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from lab.api.workspace import Workspace
from lab.errors import LabError
from lab.store import datasets
from lab.store.datasets import Settings
from lab.types import digest

Setting = Literal["guidelines", "system", "overlap", "waived", "reasoning", "shown_columns", "rate_only"]
_ARGUMENTS: dict[Setting, tuple[str, Any]] = {
    "guidelines": ("guidelines", str),
    "system": ("system", str),
    "overlap": ("overlap", Annotated[int, Field(ge=1, le=1000)]),
    "waived": ("waive", list[str]),
    "reasoning": ("reasoning", bool),
    "shown_columns": ("show", list[str]),
    "rate_only": ("rate_only", dict[str, str]),
}
"""Each one's name in `Dataset.configure`, and its type."""


class ChangedMeanwhile(LabError):
    def __init__(self, stored: Settings) -> None:
        super().__init__("Somebody else has changed it since this page showed it.")
        self.stored = stored


def key_of(dataset: Settings) -> str:
    """It follows a rename, and no other dataset has it, in this workspace or another."""
    return digest([dataset.id, dataset.created])


def change(
    workspace: Workspace, key: str, setting: Setting, value: object, seen: Sequence[object]
) -> Settings:
    """Store the value, unless the stored one is none of those that the admin has `seen`."""
    db, (argument, kind) = workspace._db, _ARGUMENTS[setting]
    try:
        checked = TypeAdapter(kind).validate_python(value)
    except ValidationError:
        if setting == "overlap":
            raise LabError("The overlap must be a whole number of people, from 1 to 1,000.") from None
        raise
    with db.transaction():
        if not (stored := next((one for one in datasets.every(db) if key_of(one) == key), None)):
            raise LabError("That dataset has been deleted.")
        if _trimmed(getattr(stored, setting)) not in map(_trimmed, [*seen, value]):
            raise ChangedMeanwhile(stored)
        return workspace.dataset(stored.name).configure(**{argument: checked})


def _trimmed(value: object) -> object:
    """A system prompt is stored without the space around it."""
    return value.strip() if isinstance(value, str) else value
