"""Intervals for a share, where each value is one unit's mean outcome, from 0 to 1.

Votes on one prompt are correlated, and so are the prompts of one conversation with tools. So the unit is
such a conversation, or any other prompt. The names here call every unit a prompt.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv

from lab.types import Estimate

Verdict = Literal["better", "worse", "undecided"]
ALPHA = 0.05
UNKNOWN = Estimate(0.5, 0.0, 1.0)
# The fractions of its wealth that each strategy in `evidence_against` bets per prompt.
_STAKES = np.linspace(0.025, 0.975, 20)
_MOST_PROMPTS = 10_000


def verdict_of(estimate: Estimate | None) -> Verdict:
    if estimate is None or estimate.low <= 0.5 <= estimate.high:
        return "undecided"
    return "better" if estimate.low > 0.5 else "worse"


def by_unit(values: np.ndarray, units: Sequence[int]) -> np.ndarray:
    """Each unit's mean, from a value or a row of values for each of its members."""
    _, unit_of, sizes = np.unique(np.array(units, dtype=int), return_inverse=True, return_counts=True)
    means = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(means, unit_of, values)
    return (means.T / sizes).T


def clustered(values: np.ndarray, units: Sequence[int]) -> Estimate:
    """The mean of all the values, with the `fixed` interval of their units."""
    return fixed(by_unit(values, units), weights=np.unique(units, return_counts=True)[1])


def fixed(values: np.ndarray, copies: float = 1, weights: np.ndarray | None = None) -> Estimate:
    """For a fixed number of prompts: the Clopper-Pearson (1934) interval at the effective sample size.

    With `copies`, the interval that so many times the data would give.
    """
    if not len(values):
        return UNKNOWN
    weights = np.ones(len(values)) if weights is None else weights
    mean = float(np.average(values, weights=weights))
    spread = float(np.average((values - mean) ** 2, weights=weights**2))
    size = copies * weights.sum() ** 2 / (weights**2).sum()
    # Ties and averaged votes vary less than wins and losses do, which is worth more prompts. One
    # pseudo-win and one pseudo-loss keep a short run of ties from looking certain.
    smoothed = (mean * size + 1) / (size + 2)
    variance = ((spread + mean**2) * size + 1) / (size + 2) - smoothed**2
    size *= smoothed * (1 - smoothed) / variance
    wins, losses = mean * size, (1 - mean) * size
    low = betaincinv(wins, losses + 1, ALPHA / 2) if wins > 0 else 0.0
    high = betaincinv(wins + 1, losses, 1 - ALPHA / 2) if losses > 0 else 1.0
    return Estimate(mean, float(low), float(high))


def sequential(values: np.ndarray, copies: float = 1) -> Estimate:
    """An anytime-valid confidence sequence, by betting (Waudby-Smith and Ramdas, arXiv 2010.09686)."""
    if not len(values):
        return UNKNOWN
    mean = float(values.mean())
    against = evidence_against(values, copies)

    def edge(end: float) -> float:
        inner, outer = (float(np.clip(share, 1e-9, 1 - 1e-9)) for share in (mean, end))
        return end if against(outer) <= 0 else float(brentq(against, inner, outer, xtol=1e-7))

    return Estimate(mean, edge(0.0), edge(1.0))


def evidence_against(values: np.ndarray, copies: float = 1) -> Callable[[float], float]:
    """A function of a supposed true share that is above zero where the values rule it out.

    Strategies bet that each prompt will come out above that share, or below it, at odds that are fair if
    it is true. By Ville's inequality their mean wealth then has at most an ALPHA chance of ever reaching
    1 / ALPHA. Stakes are constant, so the order of prompts does not matter and an undo leaves no mark.
    """
    distinct, counts = np.unique(values, return_counts=True)

    def against(share: float) -> float:
        bets = np.concatenate([_STAKES / share, -_STAKES / (1 - share)])
        log_wealth = np.log1p(np.outer(bets, distinct - share)) @ counts * copies
        most = log_wealth.max()
        return float(most + math.log(np.exp(log_wealth - most).mean() * ALPHA))

    return against


def standard_errors(prompts: int, *, watched: bool) -> float:
    """How many standard errors make half of an interval, for an estimate that is about normal."""
    if not watched:
        return 1.96
    # Robbins's (1970) normal mixture boundary, set to be tightest near 80 prompts.
    spread = 1 + prompts / 10
    return math.sqrt(spread / (spread - 1) * math.log(spread / ALPHA**2))


def prompts_needed(values: np.ndarray, interval: Callable[[np.ndarray, float], Estimate]) -> int | None:
    """How many more prompts would decide it if they went as these did. None if no likely number would."""

    def decided(size: int) -> bool:
        return verdict_of(interval(values, size / len(values))) != "undecided"

    if not len(values) or not decided(len(values) + _MOST_PROMPTS):
        return None
    return bisect_left(range(_MOST_PROMPTS), True, key=lambda more: decided(len(values) + more))
