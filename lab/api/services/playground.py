"""Trying a model by hand."""

from collections.abc import Sequence

from lab.api.workspace import Workspace
from lab.inference.engine import ChatEngine
from lab.load import load_engine
from lab.store import datasets
from lab.types import Answer, user_turn


class Playground:
    def __init__(self, workspace: Workspace) -> None:
        self._db = workspace._db

    def engine(self, model: str) -> ChatEngine:
        return load_engine(self._db.root, model)

    def keep(self, dataset: str, text: str, answers: Sequence[Answer], model: str) -> int | None:
        """Add a typed prompt's answers to be rated, and count the new ones. None for a test prompt."""
        db = self._db
        with db.transaction():
            # Somebody types a prompt in order to rate it, and test prompts are not rated.
            prompt, _ = datasets.add_prompt(
                db, datasets.ensure(db, dataset).id, user_turn(text.strip()), "train"
            )
            if prompt.split == "test":
                return None
            return sum(datasets.add_response(db, prompt.id, answer, model)[1] for answer in answers)
