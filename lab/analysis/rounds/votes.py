"""What the votes on selected pairs show about the models and the raters."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lab.analysis.verdicts import intervals
from lab.data.groups import majority
from lab.rating.agreement import krippendorff_alpha
from lab.rating.pair_labels import judged_pairs
from lab.store.rounds import SelectedPair
from lab.types import Estimate, Thread

VotedPairs = Sequence[tuple[SelectedPair, Thread]]


@dataclass(frozen=True)
class RandomShare:
    """From the pairs that were drawn at random. Picked pairs are easier, which would flatter both figures."""

    pairs: int
    """Those that were decided."""
    longer: Estimate | None
    """How often the longer answer won."""
    shared: int
    """Those that two or more people judged."""
    alpha: float | None


def predicted(pairs: VotedPairs) -> Estimate | None:
    """How often the model that wrote these pairs, before any vote on them, favoured the winner."""
    sides = ((pair.gap, _side(pair, thread)) for pair, thread in pairs)
    return _share(gap * side > 0 for gap, side in sides if gap and side)


def random_share(pairs: VotedPairs) -> RandomShare:
    drawn = [(pair, thread) for pair, thread in pairs if pair.at_random]
    leads = [
        side * (len(thread.responses[pair.first].text) - len(thread.responses[pair.second].text))
        for pair, thread in drawn
        if (side := _side(pair, thread))
    ]
    units = Counter(
        tuple(sorted(judged.people.values()))
        for pair, thread in drawn
        for judged in judged_pairs(thread)
        if {judged.first.id, judged.second.id} == {pair.first, pair.second} and len(judged.people) > 1
    )
    longer = _share(lead > 0 for lead in leads if lead)
    return RandomShare(len(leads), longer, units.total(), krippendorff_alpha(dict(units.items())))


def _side(pair: SelectedPair, thread: Thread) -> int:
    """1 if the first won, -1 if the second did, and otherwise 0."""
    decided = majority(thread.votes)
    return ((pair.first, pair.second) in decided) - ((pair.second, pair.first) in decided)


def _share(outcomes: Iterable[bool]) -> Estimate | None:
    values = np.array(list(outcomes), dtype=float)
    return intervals.fixed(values) if len(values) else None
