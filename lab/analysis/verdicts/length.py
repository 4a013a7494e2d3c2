"""The length-controlled win rate, after AlpacaEval's (Dubois et al. 2024, arXiv 2404.04475)."""

from collections.abc import Sequence

import numpy as np

from lab.analysis.verdicts.intervals import by_unit, standard_errors
from lab.types import Estimate


def length_controlled(
    values: np.ndarray,
    first_lengths: np.ndarray,
    second_lengths: np.ndarray,
    units: Sequence[int] = (),
    *,
    watched: bool,
) -> Estimate | None:
    """The win rate at equal lengths. None if the data cannot tell, as when one model is always longer.

    Each prompt's outcome is fitted as a constant plus terms that change sign when the answers swap
    places. Length bias goes into those terms, and the constant is what remains. The fit is linear,
    because a logistic one has no solution when length decides every vote.
    """
    if not len(values):
        return None
    gap = (first_lengths - second_lengths) / np.maximum(first_lengths + second_lengths, 1)
    # One term for a judge who picks whichever is longer, and one for a judge who minds by how much.
    terms = np.column_stack([np.ones(len(gap)), np.sign(gap), gap])
    if units:
        values, terms = by_unit(values, units), by_unit(terms, units)
    weights = np.linalg.pinv(terms, rcond=1e-9)[0]
    if not np.allclose(weights @ terms, [1, 0, 0], atol=1e-6):
        return None
    value = float(weights @ values)
    # The spread about a draw is never less than the residual one, and unlike it, does not vanish when a
    # few prompts happen to fit perfectly. A pseudo-win and a pseudo-loss do the same for a run of ties.
    spread = (values - 0.5) ** 2
    variance = max(weights**2 @ spread, (weights**2).sum() * (spread.sum() + 0.5) / (len(values) + 2))
    reach = standard_errors(len(values), watched=watched) * np.sqrt(variance)
    value = float(np.clip(value, 0, 1))
    return Estimate(value, max(0.0, float(value - reach)), min(1.0, float(value + reach)))
