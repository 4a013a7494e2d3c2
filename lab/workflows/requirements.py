"""A dataset's criteria, as a comparison measures them on its entrants' answers."""

from collections.abc import Sequence

from lab.inference.calls import Plan
from lab.load import load_criteria
from lab.store import comparisons
from lab.store.comparisons import Entrant
from lab.store.criteria import Measured
from lab.store.database import Database
from lab.types import DatasetInfo, Progress, Prompt


class Requirements:
    def __init__(self, db: Database, dataset: DatasetInfo, prompts: Sequence[Prompt]) -> None:
        """A criterion that cannot be measured is refused here, before any model has answered."""
        self._db, self._criteria = db, load_criteria(db, dataset.id)
        self._uncounted = [one for one in dataset.criteria if one not in self._criteria.records]
        for scorer in self._criteria.scorers.values():
            scorer.expect_columns({column for prompt in prompts for column in prompt.columns})

    def plans(self, entrants: Sequence[Entrant], prompts: Sequence[Prompt]) -> list[Plan]:
        given = [comparisons.answers(self._db, entrant.key) for entrant in entrants]
        known = [(p.messages, own[p.id]) for p in prompts for own in given if p.id in own]
        return self._criteria.plans(known, unknown=len(prompts) * len(entrants) - len(known))

    def measure(self, entrants: Sequence[Entrant], prompts: Sequence[Prompt], progress: Progress) -> Measured:
        given = [comparisons.answers(self._db, entrant.key) for entrant in entrants]
        asked = [prompt for prompt in prompts for _ in entrants]
        answers = [own[prompt.id] for prompt in prompts for own in given]
        messages, columns = [p.messages for p in asked], [p.columns for p in asked]
        passes = self._criteria.passes(messages, answers, progress, columns, announce=False)
        by_prompt = passes.reshape(len(prompts), len(entrants), len(self._criteria)).tolist()
        rows = {prompt.id: row for prompt, row in zip(prompts, by_prompt, strict=True) if self._criteria}
        return Measured(self._criteria.records, self._uncounted, rows)
