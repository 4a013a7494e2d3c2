"""What the judge would learn from a vote on each pair."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr, ndtr

from lab.analysis.taste.posterior import NOISE, Posterior
from lab.rating.selection import CandidatePair

_MOST_PLANNED = 256
_PROBIT_NOISE = 0.5
"""Makes a probit model of the linear one: an effect of 0.6 on the outcome is then 80%."""


def information(posterior: Posterior, leads_NF: np.ndarray, pairs: Sequence[CandidatePair]) -> np.ndarray:
    """In bits, given the votes on the pairs that come before it. So a batch does not repeat itself.

    The batch is planned greedily, with one pair of whole answers for each prompt. A planned vote narrows the
    posterior by an amount that does not depend on how it goes.
    """
    prompts_N = np.array([pair.prompt_id for pair in pairs])
    open_N = np.array([pair.first.ended and pair.second.ended for pair in pairs], bool)
    spread_NF = leads_NF @ posterior.covariance_FF
    means_N, variances_N = leads_NF @ posterior.mean_F, (spread_NF * leads_NF).sum(1)
    planned_N, updates_KF = np.zeros(len(pairs)), np.zeros((0, leads_NF.shape[1]))
    while open_N.any() and len(updates_KF) < _MOST_PLANNED:
        bits_N = _bald(means_N, variances_N)
        best = np.where(open_N, bits_N, -np.inf).argmax()
        planned_N[best] = bits_N[best]
        open_N &= prompts_N != prompts_N[best]
        update_F = (spread_NF[best] - updates_KF @ leads_NF[best] @ updates_KF) / np.sqrt(
            variances_N[best] + NOISE
        )
        updates_KF = np.vstack([updates_KF, update_F])
        variances_N = variances_N - (leads_NF @ update_F) ** 2
    return np.maximum(planned_N, _bald(means_N, variances_N))


def _bald(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The mutual information of a vote and the weights (Houlsby et al. 2011, arXiv:1112.5745, equation 5)."""
    means, variances = means / np.sqrt(_PROBIT_NOISE), variances.clip(0) / _PROBIT_NOISE
    wins, width = ndtr(means / np.sqrt(variances + 1)), np.pi * np.log(2) / 2
    left = np.sqrt(width / (variances + width)) * np.exp(-(means**2) / (variances + width) / 2)
    return (entr(wins) + entr(1 - wins)) / np.log(2) - left
