"""What an import's report says: how judgements were read, and what was dropped, kept and not used."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from lab.data.cells import nested
from lab.data.layouts import judgements
from lab.data.layouts.columns import Columns
from lab.data.layouts.options import JUDGEMENT_ROLES
from lab.data.rows import listing, quoted
from lab.progress import counted
from lab.store.intake import Document, Entry, NewVote
from lab.types import Ranking, as_question

_SIDES: dict[Ranking, str] = {((0,), (1,)): "first won", ((1,), (0,)): "second won"}
_ORDERS = {"score": "higher is better", "rank": "lower is better"}


class Tally:
    def __init__(self, columns: Columns, kept: Collection[str]) -> None:
        self._columns = columns
        unused = nested.outermost(columns.spare() + columns.keys("ignore"))
        self._unused = [key for key in unused if key not in kept]
        self._kept: dict[str, Any] = {}
        self._notes: Counter[str] = Counter()
        self._outcomes: Counter[str] = Counter()
        self._example = ""

    def count(
        self, number: int, items: Sequence[Entry | Document], notes: set[str], cell: Any = None
    ) -> None:
        """`cell` is the row's winner or label."""
        self._notes.update(sorted(notes))
        for entry in (item for item in items if isinstance(item, Entry)):
            self._kept |= entry.columns
            votes = tuple(map(_unedited, entry.votes))
            self._outcomes.update(map(_outcome, votes))
            if not self._example and votes and len(votes[0].ranking[0]) == 1:
                means = "".join(f"{quoted(said)} means that " for said in judgements.listed(cell)[:1])
                self._example = f" In row {number}, {means}{gist(replace(entry, votes=votes))}."

    def sentences(self) -> list[str]:
        columns, said = self._columns, []
        for role in filter(columns.keys, JUDGEMENT_ROLES if self._outcomes else ()):
            way = " and ".join(filter(None, [_ORDERS.get(role), str(columns.codes)])) or "words"
            counts = ", ".join(f"{outcome} {count:,}" for outcome, count in sorted(self._outcomes.items()))
            where = listing(columns.spelled(columns.keys(role)))
            said.append(f"{role.title()}s in {where} were read as {way}: {counts}.{self._example}")
        said += [text.format(rows=counted(n, "row")) for text, n in self._notes.items()]
        joined = columns.spelled(columns.keys("prompt", "options"))
        listed = {
            "Columns joined into the prompt": joined if len(joined) > 1 else [],
            "Columns kept with each prompt": list(self._kept),
            "Columns not used": columns.spelled(self._unused),
        }
        return said + [f"{what}: {listing(names)}." for what, names in listed.items() if names]


def _unedited(vote: NewVote) -> NewVote:
    """What the vote says of the answers that were given."""
    edited = vote.shown and vote.ranking[0][0] not in vote.shown
    return replace(vote, ranking=vote.ranking[1:]) if edited else vote


def _outcome(vote: NewVote) -> str:
    if len(vote.ranking) > 1:
        return _SIDES[vote.ranking] if vote.shown and vote.ranking in _SIDES else "ranked"
    if len(vote.ranking[0]) > 1:
        return "tied as both bad" if vote.label else "tied"
    return str(vote.label)


def gist(item: Entry | Document) -> str:
    """What a row gives, in a few words."""
    if isinstance(item, Document):
        return f"{quoted(item.text, 60)} is text for pretraining"
    texts = [quoted(response.answer.spelled, 60) for response in item.responses]
    if not texts:
        return f"the prompt is {quoted(as_question(item.prompt), 120)}"
    if not item.votes:
        return f"{texts[0]} is an answer to {'imitate' if item.responses[0].demonstration else 'rate'}"
    ranking, label = item.votes[0].ranking, item.votes[0].label
    first, last = texts[ranking[0][0]], texts[ranking[-1][-1]]
    if len(ranking) > 1:
        return f"{first} beats {last}"
    return f"{first} ties with {last}" if len(ranking[0]) > 1 else f"{first} is {label}"
