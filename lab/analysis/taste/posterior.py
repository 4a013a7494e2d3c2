"""A Bayesian linear model of which answer wins.

A taste is the sum of a few parts, on top of a faint background in which every feature counts a little. A part
is one feature, or a direction within one family of features, or nothing, and the evidence weighs these
against each other. This is the sum of single effects (SuSiE; Wang et al. 2020, doi:10.1111/rssb.12388), with
whole families as further candidates.

The outcome is 1 for a win and 0 for a tie, under a normal likelihood. So the data enter only as two sums, and
a slip costs a bounded amount, where under a logistic likelihood one slip can outweigh many votes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

NOISE = 0.7
"""The variance of an outcome about its prediction. A taste with a fifth of its votes wrong leaves 0.64."""
_PARTS, _SWEEPS = 4, 8
_ALONE, _TOGETHER = 0.4**2, 0.35**2
"""The prior variance of a part's effect on a typical pair, if it is one feature, and if it is a family."""
_SHUFFLES = 1999


class Family(NamedTuple):
    columns: np.ndarray
    odds: float
    variance: float
    """Of a typical pair's leads, summed over the columns."""


class Prior(NamedTuple):
    """Odds are against a part being nothing, summed over the parts."""

    mean_F: np.ndarray
    background_F: np.ndarray
    """The variance of each weight, apart from the parts."""
    odds_F: np.ndarray
    families: list[Family]


class Comparisons(NamedTuple):
    leads_NF: np.ndarray
    """By how much the first answer leads in each feature."""
    outcomes_N: np.ndarray
    counts_N: np.ndarray
    """What each comparison counts for."""
    prompts_N: np.ndarray

    def where(self, rows: np.ndarray) -> "Comparisons":
        return Comparisons(*(values[rows] for values in self))

    def sums(self) -> tuple[np.ndarray, np.ndarray]:
        """The likelihood's precision matrix, and its gradient at zero."""
        counted_FN = self.leads_NF.T * self.counts_N / NOISE
        return counted_FN @ self.leads_NF, counted_FN @ self.outcomes_N


class Posterior(NamedTuple):
    mean_F: np.ndarray
    covariance_FF: np.ndarray


class _Part:
    """What one part could be, given a likelihood's precision."""

    def __init__(self, prior: Prior, precision_FF: np.ndarray) -> None:
        self._variance_F = 1 / (precision_FF.diagonal() + 1 / _ALONE)
        with np.errstate(divide="ignore"):
            self._alone_F = np.log(prior.odds_F / _PARTS) + np.log(self._variance_F / _ALONE) / 2
        self._families = []
        for columns, odds, variance in prior.families:
            each = _TOGETHER / variance
            covariance = np.linalg.inv(precision_FF[np.ix_(columns, columns)] + np.eye(len(columns)) / each)
            start = np.log(odds / _PARTS) + np.linalg.slogdet(covariance / each)[1] / 2
            self._families.append((columns, covariance, start))

    def log_odds(self, gradient_F: np.ndarray) -> np.ndarray:
        """Of each feature, and then of each family, against nothing. It takes a stack of gradients too."""
        together = [
            start
            + (gradient_F[..., columns] @ covariance * gradient_F[..., columns]).sum(-1, keepdims=True) / 2
            for columns, covariance, start in self._families
        ]
        return np.concatenate([self._alone_F + gradient_F**2 * self._variance_F / 2, *together], axis=-1)

    def mean(self, gradient_F: np.ndarray) -> np.ndarray:
        alone_F, together = self._chances(gradient_F)
        mean_F = alone_F * gradient_F * self._variance_F
        for (columns, covariance, _), chance in zip(self._families, together, strict=True):
            mean_F[columns] += chance * (covariance @ gradient_F[columns])
        return mean_F

    def covariance(self, gradient_F: np.ndarray) -> np.ndarray:
        (alone_F, together), mean_F = self._chances(gradient_F), self.mean(gradient_F)
        square_FF = np.diag(alone_F * ((gradient_F * self._variance_F) ** 2 + self._variance_F))
        for (columns, covariance, _), chance in zip(self._families, together, strict=True):
            effect = covariance @ gradient_F[columns]
            square_FF[np.ix_(columns, columns)] += chance * (covariance + np.outer(effect, effect))
        return square_FF - np.outer(mean_F, mean_F)

    def _chances(self, gradient_F: np.ndarray) -> list[np.ndarray]:
        """That the part is each feature, and that it is each family."""
        return np.split(softmax(np.append(self.log_odds(gradient_F), 0))[:-1], [len(gradient_F)])


def fit(prior: Prior, precision_FF: np.ndarray, gradient_F: np.ndarray) -> Posterior:
    """The background is integrated out, and then each part in turn is fitted to what the others leave."""
    gradient_F = gradient_F - precision_FF @ prior.mean_F
    background_FF = np.linalg.inv(precision_FF + np.diag(1 / prior.background_F))
    left_FF = background_FF / prior.background_F  # How much of a part remains once the background adjusts.
    marginal_FF, marginal_F = precision_FF @ left_FF, gradient_F @ left_FF
    part, (means_PF, gradients_PF) = _Part(prior, marginal_FF), np.zeros((2, _PARTS, len(gradient_F)))
    for index in list(range(_PARTS)) * _SWEEPS:
        gradients_PF[index] = marginal_F - marginal_FF @ (means_PF.sum(0) - means_PF[index])
        means_PF[index] = part.mean(gradients_PF[index])
    return Posterior(
        prior.mean_F + background_FF @ gradient_F + left_FF @ means_PF.sum(0),
        background_FF + left_FF @ sum(map(part.covariance, gradients_PF)) @ left_FF.T,
    )


def chance(prior: Prior, data: Comparisons) -> float:
    """How often votes cast at random would show a taste as plainly as these do.

    It is a randomisation test. Each shuffle reverses all of the votes on a random half of the prompts, so
    that many votes on one prompt count as one. The statistic is the evidence for one part or the prior mean.
    """
    if not (data.outcomes_N.any() and len(prior.mean_F)):
        return 1
    prompts, prompt_N = np.unique(data.prompts_N, return_inverse=True)
    gradients_PF = np.zeros((len(prompts), len(prior.mean_F)))
    np.add.at(gradients_PF, prompt_N, data.leads_NF * (data.outcomes_N * data.counts_N / NOISE)[:, None])
    signs_SP = np.random.default_rng(0).choice([-1.0, 1.0], (_SHUFFLES + 1, len(prompts)))
    signs_SP[0] = 1
    gradients_SF, precision_FF = signs_SP @ gradients_PF, data.sums()[0]
    log_odds = _Part(prior, precision_FF).log_odds(gradients_SF)
    if prior.mean_F.any():
        expected_S = gradients_SF @ prior.mean_F - prior.mean_F @ precision_FF @ prior.mean_F / 2
        log_odds = np.column_stack([log_odds, expected_S - np.log(_PARTS)])
    evidence_S = logsumexp(log_odds, axis=1)
    return float(np.mean(evidence_S >= evidence_S[0] - 1e-9))
