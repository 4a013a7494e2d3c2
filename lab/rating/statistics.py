"""A dataset's counts, agreement, bias and disputes, kept current at a cost that follows what has changed."""

import threading
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations

from lab.rating.agreement import Agreement, RaterPair, cohen_kappa, krippendorff_alpha, opposition
from lab.rating.pair_labels import JudgedPair, Rater, Side, judged_pairs
from lab.rating.rater_bias import RaterBias, RaterTotals, shares_of
from lab.store import datasets, votes
from lab.store.database import Database
from lab.types import DatasetCounts, Thread

_Dispute = tuple[tuple[float, ...], int, int]
"""A key that sorts the most opposed first, a prompt's id, and the index among its judged pairs."""


@dataclass(frozen=True)
class Statistics:
    counts: DatasetCounts
    agreement: Agreement
    raters: list[RaterBias]
    """People first, by name, then scorers."""
    disputes: int
    """The pairs on which people differ."""


@dataclass(frozen=True, slots=True)
class _Part:
    """What one prompt adds to the totals."""

    counts: dict[str, int]
    votes: list[tuple[Rater, dict[str, float], float | None]]
    sides: list[dict[Rater, Side]]
    disputes: list[_Dispute]


class StatisticsFollower:
    def __init__(self, db: Database, dataset: str) -> None:
        self._db, self._dataset = db, dataset
        self._lock = threading.Lock()
        self._start(datasets.get(db, dataset).id)

    def _start(self, dataset_id: int) -> None:
        self._dataset_id = dataset_id
        self._change: int | None = None
        self._parts: dict[int, _Part] = {}
        self._counts: Counter[str] = Counter()
        self._units: Counter[tuple[str, ...]] = Counter()
        self._disputes: list[_Dispute] = []
        self._totals: dict[Rater, RaterTotals] = defaultdict(RaterTotals)
        self._tables: dict[tuple[Rater, Rater], Counter[tuple[Side, Side]]] = defaultdict(Counter)
        self._biases: dict[Rater, RaterBias] = {}
        self._kappas: dict[tuple[Rater, Rater], RaterPair] = {}

    def read(self) -> Statistics:
        with self._lock:
            # After a deletion or a rename, the name may be another dataset's.
            if (dataset_id := datasets.get(self._db, self._dataset).id) != self._dataset_id:
                self._start(dataset_id)
            self._catch_up()
            counts = (
                self._counts[name] for name in ("train", "test", "responses", "demonstrations", "votes")
            )
            units = +self._units
            kappas = [pair for _, pair in sorted(self._kappas.items()) if pair.shared]
            return Statistics(
                DatasetCounts(*counts, texts=datasets.count_texts(self._db, self._dataset_id)),  # type: ignore[misc]
                Agreement(krippendorff_alpha(units), kappas, units.total()),
                [bias for _, bias in sorted(self._biases.items()) if bias.votes],
                len(self._disputes),
            )

    def disputed(self, start: int, stop: int) -> list[JudgedPair]:
        """As of the last `read`, the most evenly and directly opposed first."""
        found = []
        for _, prompt_id, index in self._disputes[start:stop]:
            if thread := votes.thread(self._db, self._dataset_id, prompt_id):
                found += judged_pairs(thread)[index : index + 1]
        return found

    def _catch_up(self) -> None:
        db, change = self._db, votes.latest_change(self._db)
        if self._change is None:
            changed = {prompt.id for prompt in datasets.prompts(db, self._dataset_id)}
        else:
            changed = votes.changed_prompts(db, self._change)
        for prompt_id in changed:
            if prompt_id in self._parts:
                self._add(self._parts.pop(prompt_id), -1)
            if thread := votes.thread(db, self._dataset_id, prompt_id):
                self._parts[prompt_id] = _part(thread)
                self._add(self._parts[prompt_id], 1)
        self._change = change
        for rater in self._totals.keys() - self._biases.keys():
            self._biases[rater] = self._totals[rater].summary(rater)
        for one, other in self._tables.keys() - self._kappas.keys():
            table = self._tables[one, other]
            agreed = sum(times for (a, b), times in table.items() if a == b)
            names = str(one), str(other)
            self._kappas[one, other] = RaterPair(names, cohen_kappa(table), table.total(), agreed)

    def _add(self, part: _Part, sign: int) -> None:
        """It drops the summaries that it puts out of date."""
        self._counts.update({name: sign * count for name, count in part.counts.items()})
        for rater, shares, seconds in part.votes:
            self._totals[rater].add(shares, seconds, sign)
            self._biases.pop(rater, None)
        for dispute in part.disputes:
            if sign > 0:
                insort(self._disputes, dispute)
            else:
                del self._disputes[bisect_left(self._disputes, dispute)]
        for sides in part.sides:
            if len(unit := sorted(side for rater, side in sides.items() if rater.kind == "person")) > 1:
                self._units[tuple(unit)] += sign
            for one, other in combinations(sorted(sides), 2):
                self._tables[one, other][sides[one], sides[other]] += sign
                self._kappas.pop((one, other), None)


def _part(thread: Thread) -> _Part:
    pairs, responses = judged_pairs(thread), thread.responses.values()
    counts = {"responses": len(responses), "demonstrations": sum(r.demonstration for r in responses)}
    return _Part(
        {**counts, thread.prompt.split: 1, "votes": len(thread.votes)},
        [(Rater(vote.kind, vote.rater), shares_of(thread, vote), vote.seconds) for vote in thread.votes],
        [pair.sides for pair in pairs if len(pair.sides) > 1],
        [
            (tuple(-part for part in opposition(pair)), thread.prompt.id, index)
            for index, pair in enumerate(pairs)
            if len(set(pair.people.values())) > 1
        ],
    )
