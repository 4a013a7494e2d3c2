"""A dataset, as Python and notebooks see it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lab.api import display
from lab.data.importing import ImportReport, check_split, import_data
from lab.data.probes import read_probes
from lab.load import ScorerLike
from lab.names import check_name
from lab.progress import showing
from lab.rating import voting
from lab.runs import devices
from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import Conversation, DatasetCounts, DatasetInfo, Progress, Split, Vote, as_text
from lab.workflows import generate, judge

if TYPE_CHECKING:
    import pandas as pd

    from lab.data.readers.sources import Source
    from lab.rating.agreement import Agreement


class Dataset:
    """Prompts with their responses and votes, and plain text."""

    def __init__(self, db: Database, name: str, last_import: ImportReport | None = None) -> None:
        self._db = db
        self.name = datasets.get(db, name).name
        self.last_import = last_import
        """From `Workspace.import_file`: its `format`, `rows`, `added` and `skipped`."""
        self.last_generation: generate.GenerationReport | None = None
        """From `generate`: how many were `added` and `replaced`, and the share `cut_off`."""

    @property
    def counts(self) -> DatasetCounts:
        return datasets.counts(self._db, self._info.id)

    def add_prompts(self, prompts: Iterable[str | Conversation], *, split: Split | None = None) -> int:
        """Add texts or conversations, and count the new ones. A fifth become test prompts unless told."""
        rows = display.frame(
            ((prompt,) for prompt in ([prompts] if isinstance(prompts, str) else prompts)), "prompt"
        )
        return import_data(self._db, rows, self.name, split=split).added

    def generate(
        self,
        model: str | os.PathLike[str] | None = None,
        n: int = 4,
        *,
        split: Split | None = "train",
        progress: Progress | None = None,
        **sampling: Any,
    ) -> int:
        """Bring each prompt up to `n` responses from the model, and count those added.

        `sampling` takes `max_new_tokens`, `temperature`, `top_p` and `seed`. `split=None` is both splits.
        A higher limit replaces the model's cut-off responses that nobody has rated.
        """
        check_split(split)
        model = devices.default_model() if model is None else model
        with showing(progress) as progress:
            self.last_generation = generate.generate(
                self._db, self._info, model, n, split, sampling, progress
            )
        return self.last_generation.added

    def judge(self, scorer: ScorerLike, *, progress: Progress | None = None) -> int:
        """Have a scorer vote on every prompt's responses, and count the new votes."""
        with showing(progress) as progress:
            return judge.judge(self._db, self._info, scorer, progress)

    def vote(
        self,
        prompt_id: int,
        *ranking: str | Sequence[str],
        rater: str = "me",
        bad: bool = False,
        note: str = "",
    ) -> int:
        """Rank a train prompt's responses by their texts, best first, and return the vote's id.

        A list of texts is a tie, and `bad` calls them all bad. Voting on them again changes the vote.
        """
        tiers = [[tier] if isinstance(tier, str) else tier for tier in ranking]
        ballot = voting.Ballot([rank for rank, tier in enumerate(tiers) for _ in tier], bad, note)
        texts = [text for tier in tiers for text in tier]
        return voting.cast_on(self._db, self.name, int(prompt_id), check_name("rater", rater), texts, ballot)

    def export(
        self, path: str | os.PathLike[str], kind: str = "pairs", *, split: Split | None = None
    ) -> Path:
        """Write "pairs", "unpaired", "sft" or "votes" in the format that the path's extension names."""
        from lab.data.export import export_data

        export_data(self._db, self.name, kind, path, split)
        return Path(path).expanduser()

    def agreement(self) -> "Agreement":
        """Krippendorff's `alpha`, and in `pairs`, Cohen's kappa between raters."""
        from lab.rating.statistics import StatisticsFollower

        return StatisticsFollower(self._db, self.name).read().agreement

    def configure(
        self,
        *,
        guidelines: str | None = None,
        overlap: int | None = None,
        system: str | None = None,
        probes: "Source | None" = None,
        waive: str | Sequence[str] | None = None,
    ) -> DatasetInfo:
        """Change the settings that are given, and return them all. An empty value clears one.

        Raters see the `guidelines`, and `overlap` of them rate each item. Models answer under the `system`
        prompt. `probes` is a file or rows with a `prompt` and its right `answers`, and `waive` names the
        checks for harm that the taste is meant to fail.
        """
        own = (
            None if probes is None else [] if isinstance(probes, str) and not probes else read_probes(probes)
        )
        waived = waive.replace(",", " ").split() if isinstance(waive, str) else waive
        datasets.configure(
            self._db,
            self._info.id,
            guidelines=guidelines,
            overlap=overlap,
            system=system and system.strip(),
            probes=own,
            waived=waived,
        )
        return self._info

    def prompts(self) -> "pd.DataFrame":
        rows = ((p.id, p.split, as_text(p.messages)) for p in datasets.prompts(self._db, self._info.id))
        return display.frame(rows, "prompt_id split prompt")

    def responses(self) -> "pd.DataFrame":
        rows = (
            (
                thread.prompt.id,
                thread.prompt.split,
                as_text(thread.prompt.messages),
                r.text,
                r.ended,
                r.source,
            )
            for thread in votes.threads(self._db, self._info.id)
            for r in thread.responses.values()
        )
        return display.frame(rows, "prompt_id split prompt text ended source")

    def votes(self) -> "pd.DataFrame":
        """One row for each response in each standing vote. `rank` is 1 for the best, and ties share one."""
        rows = (
            (
                *_about(vote),
                thread.prompt.split,
                as_text(thread.prompt.messages),
                thread.responses[r].text,
                rank,
            )
            for thread in votes.threads(self._db, self._info.id)
            for vote in thread.votes
            for rank, tier in enumerate(vote.ranking, 1)
            for r in tier
        )
        return display.frame(rows, "vote_id rater kind label note split prompt text rank")

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name}: {', '.join(f'{n} {what.lower()}' for what, n in self._facts().items())}>"
        )

    def _repr_html_(self) -> str:
        sentences = [self.last_import.sentence, *self.last_import.notes] if self.last_import else []
        if self.last_generation:
            sentences += filter(None, [self.last_generation.sentence, self.last_generation.advice])
        return display.facts_html(f"Dataset {self.name}", self._facts(), sentences)

    @property
    def _info(self) -> DatasetInfo:
        return datasets.get(self._db, self.name)

    def _facts(self) -> dict[str, str]:
        return {name.replace("_", " ").capitalize(): f"{n:,}" for name, n in vars(self.counts).items() if n}


def _about(vote: Vote) -> tuple[object, ...]:
    return vote.id, vote.rater, vote.kind, vote.label, vote.note
