"""From votes to training records. Where raters differ, the majority decides, and people overrule scorers."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from lab.types import Answer, Example, Group, Pair, Thread, Vote

PairChoice = Literal["all", "best_worst"]
_Rater = tuple[str, str]
"""A kind and a name."""


def without_raters(thread: Thread, raters: Collection[str], *, scorers: bool) -> Thread:
    """The thread less the named raters' votes and edits, and if `scorers`, less every scorer's votes."""
    kept = [v for v in thread.votes if v.rater not in raters and not (scorers and v.kind == "scorer")]
    gone = {r for v in thread.votes if v.edited for r in v.ranking[0]}
    gone -= {r for v in kept if v.edited for r in v.ranking[0]}
    responses = {
        id: replace(r, demonstration=False) if id in gone and r.source == "edit" else r
        for id, r in thread.responses.items()
    }
    return replace(thread, votes=kept, responses=responses)


def majority(votes: Iterable[Vote]) -> list[tuple[int, int]]:
    """The (better, worse) response ids that more raters prefer than prefer the reverse or call a tie."""
    margins: dict[tuple[int, int], dict[_Rater, int]] = defaultdict(lambda: defaultdict(int))
    for vote in votes:
        rater = (vote.kind, vote.rater)
        for better, worse in vote.preferences():
            margins[min(better, worse), max(better, worse)][rater] += 1 if better < worse else -1
        for one, other in vote.ties():
            margins[min(one, other), max(one, other)].setdefault(rater, 0)
    decided = []
    for (first, second), by_rater in sorted(margins.items()):
        # A rater counts once for a pair, however often they have judged it.
        sides = Counter((net > 0) - (net < 0) for net in _deciding(by_rater))
        if sides[1] > max(sides[-1], sides[0]):
            decided.append((first, second))
        elif sides[-1] > max(sides[1], sides[0]):
            decided.append((second, first))
    return decided


def group_of(
    thread: Thread, pairs: PairChoice = "all", rivals: Mapping[int, Sequence[Answer]] | None = None
) -> Group | None:
    """The prompt's decided pairs, or None if it has none. `rivals` are samples that an edit also beats."""
    decided = majority(thread.votes)
    if not decided:
        return None
    answers = {response.id: response.answer for response in thread.responses.values()}
    if pairs == "best_worst":
        net = _net_wins(decided)
        decided = [max(decided, key=lambda pair: net[pair[0]] - net[pair[1]])]
    elif rivals:
        for edit in (response for response in thread.responses.values() if response.demonstration):
            for rival in rivals.get(edit.id, ()):
                if all(rival.key != known.key for known in answers.values()):
                    answers[unused := max(answers) + 1] = rival
                    decided.append((edit.id, unused))
    ids = sorted({response for pair in decided for response in pair})
    index_of = {response: index for index, response in enumerate(ids)}
    # A prompt weighs the same however many pairs it has, or a ranking's winner would count many times.
    return Group(
        thread.prompt.messages,
        tuple(answers[response] for response in ids),
        tuple(Pair(index_of[better], index_of[worse], 1 / len(decided)) for better, worse in decided),
    )


def demonstrations_of(thread: Thread) -> list[Example]:
    return [Example(thread.prompt.messages, r.answer) for r in thread.responses.values() if r.demonstration]


def winners_of(thread: Thread) -> list[Example]:
    """The responses that won a pair and lost none, unless raters called them bad."""
    decided = majority(thread.votes)
    unbeaten = {better for better, _ in decided} - {worse for _, worse in decided}
    labels = labels_of(thread.votes)
    return [
        Example(thread.prompt.messages, thread.responses[response].answer)
        for response in sorted(unbeaten)
        if labels[response] >= 0
    ]


def unpaired_of(thread: Thread) -> list[Example]:
    """Good and bad examples: as labelled, or else by winning or losing more pairs than the reverse."""
    labels, net = labels_of(thread.votes), _net_wins(majority(thread.votes))
    return [
        Example(thread.prompt.messages, response.answer, good=margin > 0)
        for response in thread.responses.values()
        if (margin := labels[response.id] or net[response.id])
    ]


def _net_wins(decided: Sequence[tuple[int, int]]) -> Counter[int]:
    net = Counter(better for better, _ in decided)
    net.subtract(worse for _, worse in decided)
    return net


def labels_of(votes: Iterable[Vote]) -> Counter[int]:
    """For each response, the raters who call it good less those who call it bad."""
    latest: dict[int, dict[_Rater, int]] = defaultdict(dict)
    for vote in votes:
        for response in vote.judged if vote.label else ():
            latest[response][vote.kind, vote.rater] = 1 if vote.label == "good" else -1
    return Counter({response: sum(_deciding(by_rater)) for response, by_rater in latest.items()})


def _deciding(by_rater: Mapping[_Rater, int]) -> list[int]:
    """People's opinions, or where there are none, scorers'."""
    return [side for (kind, _), side in by_rater.items() if kind == "person"] or list(by_rater.values())
