"""A Bradley-Terry model that is linear in attributes, with tests that take the prompt as the unit.

Few votes cannot tell a dozen correlated attributes apart. So each starts under a tight prior, and forward
selection frees those that pass a score test. With many votes the priors stop mattering.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, ndtri

_TIGHT, _FREE = 16.0, 1.0
"""Precisions of the normal priors. Even the free one keeps a weight finite when it decides every vote."""
_MOST_STEPS = 50


class Design(NamedTuple):
    leads_NA: np.ndarray
    """By how much each pair's chosen answer leads in each attribute."""
    counts_N: np.ndarray
    """What each pair counts for."""
    prompts_N: np.ndarray


class _Fit(NamedTuple):
    weights_A: np.ndarray
    freed_A: np.ndarray
    """What each weight would be under the free prior, to first order."""
    errors_A: np.ndarray
    """Of `freed_A`."""


def predictor(design: Design, alpha: float) -> np.ndarray:
    """The weights to predict with, in which the attributes that are not clear are shrunk."""
    return _select(design, _critical(design, alpha))[1].weights_A


def estimates(design: Design, alpha: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The predictor, and the ends of intervals that hold all together but for a chance of about `alpha`.

    An interval does not rest on its own attribute's tight prior, so a shrunk weight is off its centre.
    """
    critical = _critical(design, alpha)
    free_A, fit = _select(design, critical)
    errors_A = fit.errors_A.copy()
    for index in np.flatnonzero(free_A):
        # Tested again beside those that were freed after it. The interval is test-based (Miettinen 1976).
        held = _fit(design, free_A & (np.arange(len(free_A)) != index))
        errors_A[index] = held.errors_A[index] * abs(fit.freed_A[index] / held.freed_A[index])
    return fit.weights_A, fit.freed_A - critical * errors_A, fit.freed_A + critical * errors_A


def _critical(design: Design, alpha: float) -> float:
    """Two-sided, with Bonferroni's correction."""
    return -ndtri(alpha / 2 / max(design.leads_NA.shape[1], 1))


def _select(design: Design, critical: float) -> tuple[np.ndarray, _Fit]:
    free_A = np.zeros(design.leads_NA.shape[1], dtype=bool)
    while True:
        fit = _fit(design, free_A)
        z_A = np.where(free_A, 0, abs(fit.freed_A) / fit.errors_A)
        if not (z_A > critical).any():
            return free_A, fit
        free_A[z_A.argmax()] = True


def _fit(design: Design, free_A: np.ndarray) -> _Fit:
    """The errors are the sandwich estimate over prompts, taken with the weight in question at zero.

    That is a score test, which a few prompts cannot pass however many pairs they have. They are never less
    than the model's own errors.
    """
    precisions_A = np.where(free_A, _FREE, _TIGHT)
    weights_A = _mode(design, precisions_A)
    residuals_N, curvature_N, hessian_AA = _derivatives(design, precisions_A, weights_A)
    covariance_AA = np.linalg.inv(hessian_AA)
    variance_A = covariance_AA.diagonal()
    # The part of each lead that the other attributes do not account for.
    own_NA = design.leads_NA @ covariance_AA / variance_A
    at_zero_NA = residuals_N[:, None] + curvature_N[:, None] * own_NA * weights_A
    scores_PA = np.zeros((design.prompts_N.max(initial=0) + 1, len(weights_A)))
    np.add.at(scores_PA, design.prompts_N, own_NA * at_zero_NA)
    spread_A = np.maximum((scores_PA**2).sum(0), curvature_N @ own_NA**2 + _FREE)
    information_A = 1 / variance_A - precisions_A + _FREE
    return _Fit(weights_A, weights_A / variance_A / information_A, np.sqrt(spread_A) / information_A)


def _mode(design: Design, precisions_A: np.ndarray) -> np.ndarray:
    """The most probable weights, by Newton's method with step halving."""

    def log_posterior(weights_A: np.ndarray) -> float:
        return design.counts_N @ log_expit(design.leads_NA @ weights_A) - precisions_A @ weights_A**2 / 2

    weights_A = np.zeros(len(precisions_A))
    for _ in range(_MOST_STEPS):
        residuals_N, _, hessian_AA = _derivatives(design, precisions_A, weights_A)
        step_A = np.linalg.solve(hessian_AA, residuals_N @ design.leads_NA - precisions_A * weights_A)
        if step_A @ step_A < 1e-10:
            break
        before = log_posterior(weights_A)
        while log_posterior(weights_A + step_A) < before:
            step_A /= 2
        weights_A = weights_A + step_A
    return weights_A


def _derivatives(
    design: Design, precisions_A: np.ndarray, weights_A: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's residual and curvature, and the Hessian of the negative log posterior."""
    leads_NA, counts_N, _ = design
    chances_N = expit(leads_NA @ weights_A)
    curvature_N = counts_N * chances_N * (1 - chances_N)
    hessian_AA = (leads_NA.T * curvature_N) @ leads_NA + np.diag(precisions_A)
    return counts_N * (1 - chances_N), curvature_N, hessian_AA
