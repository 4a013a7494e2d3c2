"""A prompt that `Dataset.prompt` found."""

import os
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lab.api import display
from lab.config.export import Export
from lab.inference import references
from lab.progress import showing
from lab.store import registry
from lab.store.database import Database
from lab.types import Progress
from lab.workflows.prompt.files import messages_of
from lab.workflows.prompt.search import Found
from lab.workflows.save import save

if TYPE_CHECKING:
    import pandas as pd


class FoundPrompt:
    """It is registered, so its `name` works wherever a model is named."""

    def __init__(self, db: Database, found: Found) -> None:
        self._db, self._found = db, found
        self.name, self.system, self.sentence = found.name, found.entry.system, found.sentence
        self.examples = registry.as_json(found.entry.examples)
        """Each has a `prompt`, which is a list of messages, and an `answer`."""
        self.messages = messages_of(references.of_entry(db.root, found.name, found.entry))
        """What goes before each conversation."""

    def tried(self) -> "pd.DataFrame":
        """Each candidate, with the chosen one first. Those that were dropped early have fewer answers."""
        return display.frame(map(astuple, self._found.tried), "prompt answers passed score")

    def save(self, directory: str | os.PathLike[str], *, progress: Progress | None = None) -> Path:
        """Write prompt.json and a card. A local model's weights and a Modelfile go with them."""
        with showing(progress) as progress:
            return save(self._db, self.name, directory, Export(), progress).path

    def to_dict(self) -> dict[str, Any]:
        """As `lab prompt --json` prints it."""
        return {
            "name": self.name,
            "system": self.system,
            "examples": self.examples,
            "tried": [asdict(one) for one in self._found.tried],
            "calls": self._found.calls,
            "sentence": self.sentence,
        }

    def __repr__(self) -> str:
        return self.sentence
