"""Agreement and length bias, from the pairs that rounds drew at random."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lab.analysis.verdicts import intervals
from lab.data.groups import majority
from lab.rating.agreement import krippendorff_alpha
from lab.rating.pair_labels import judged_pairs
from lab.store.rounds import SelectedPair
from lab.types import Estimate, Thread


@dataclass(frozen=True)
class RandomShare:
    """Picked pairs differ more than most, which would bias both figures."""

    pairs: int
    """Those that were decided."""
    longer: Estimate | None
    """How often the longer answer won."""
    shared: int
    """Those that two or more people judged."""
    alpha: float | None


def random_share(pairs: Sequence[tuple[SelectedPair, Thread]]) -> RandomShare:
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
    won = np.array([lead > 0 for lead in leads if lead], dtype=float)
    longer = intervals.fixed(won) if len(won) else None
    return RandomShare(len(leads), longer, units.total(), krippendorff_alpha(dict(units.items())))


def _side(pair: SelectedPair, thread: Thread) -> int:
    """1 if the first won, -1 if the second did, and otherwise 0."""
    decided = majority(thread.votes)
    return ((pair.first, pair.second) in decided) - ((pair.second, pair.first) in decided)
