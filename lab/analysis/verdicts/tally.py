"""One comparison's answers and outcomes, as they are stored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lab.analysis.verdicts.matchup import Matchup, matchup
from lab.analysis.verdicts.outcomes import identical_ties, mean_by_prompt, votes_of
from lab.inference.references import run_of
from lab.store import assignments, comparisons
from lab.store.comparisons import Entrant, Setup
from lab.store.database import Database
from lab.store.votes import of_arena
from lab.types import Vote


class Tally:
    def __init__(self, db: Database, setup: Setup) -> None:
        self.setup, self.names = setup, entrant_names(db.root, setup)
        self._in_arena = setup.scorer is None
        self.watched = self._in_arena or setup.caveats.carried_on
        """Whether the count can be read as it grows."""
        self.answered = comparisons.prompt_answers(db, setup)
        cast, skipped = of_arena(db, setup.id), assignments.skipped_in_arena(db, setup.id)
        self._cast: dict[int, list[Vote]] = defaultdict(list)
        for vote in cast:
            self._cast[vote.prompt_id].append(vote)
        self.raters = sorted({vote.rater for vote in cast})
        self.votes = votes_of(cast) if self._in_arena else comparisons.scorer_outcomes(db, setup.id)
        self._ties = identical_ties(self.answered, [*cast, *skipped]) if self._in_arena else []
        self.games = mean_by_prompt([*self.votes, *self._ties])

    def matchup(self, first: int, second: int) -> Matchup:
        judged = self.answered, self.votes, self._ties
        return matchup(self.names, (first, second), *judged, watched=self.watched, in_arena=self._in_arena)

    def both_bad(self, prompt_id: int, pair: set[int]) -> bool:
        labels = [vote.label for vote in self._cast[prompt_id] if set(vote.responses) == pair]
        return labels.count("bad") * 2 > len(labels)

    def name_of(self, key: str) -> str:
        return self.names[[entrant.key for entrant in self.setup.entrants].index(key)]


def entrant_names(root: Path, setup: Setup) -> list[str]:
    """A deleted run is marked, so that a later run of the same name is not credited with its verdicts."""

    def deleted(entrant: Entrant) -> bool:
        run = run_of(root, entrant.name)
        return run.spec().created > setup.created if run else entrant.is_run

    return [f"{e.name} (deleted)" if deleted(e) else e.name for e in setup.entrants]


def arenas_beside(db: Database, setup: Setup) -> list[Setup]:
    """Those that may outrank a scorer's comparison, newest first."""
    others = comparisons.every(db) if setup.scorer else []
    return [other for other in others if other.dataset_id == setup.dataset_id and not other.scorer]


def by_people(db: Database, tally: Tally, order: Sequence[int]) -> list[Matchup]:
    """The first model against each rival, in the newest arena where people have voted on those two."""
    found: dict[int, Matchup] = {}
    for arena in arenas_beside(db, tally.setup):
        for rival, judged in _in_arena(db, arena, tally, order):
            if judged.votes:
                found.setdefault(
                    rival, replace(judged, first=tally.names[order[0]], second=tally.names[rival])
                )
    return [found[rival] for rival in order if rival in found]


def _in_arena(
    db: Database, arena: Setup, tally: Tally, order: Sequence[int]
) -> Iterator[tuple[int, Matchup]]:
    """A model is known by its key, or else by its name, since other sampling settings give it another key."""
    by_key = {entrant.key: place for place, entrant in enumerate(arena.entrants)}
    by_name = {name: place for place, name in enumerate(entrant_names(db.root, arena))}
    own, *places = (by_key.get(tally.setup.entrants[i].key, by_name.get(tally.names[i])) for i in order)
    if own is None:
        return
    theirs = Tally(db, arena)
    for rival, place in zip(order[1:], places, strict=True):
        if place is not None and place != own:
            yield rival, theirs.matchup(own, place)
