"""Bradley-Terry (1952) strengths for three or more models."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from lab.analysis.verdicts.intervals import standard_errors
from lab.store.comparisons import Outcome
from lab.types import Estimate

# A weak L2 prior, which gives a model that has won every game a finite strength.
PRIOR = 0.01


def strengths(
    games: Sequence[Outcome], models: int, units: Mapping[int, int] | None = None, *, watched: bool
) -> list[Estimate]:
    """Each model's log-odds of beating an average one, from one game per prompt and pair of models.

    `units` gives each prompt's conversation. Without it, every prompt stands alone.
    """
    sides = np.zeros((len(games), models))
    for row, game in zip(sides, games, strict=True):
        row[game.first], row[game.second] = 1, -1
    won = np.array([game.value for game in games])

    def loss(strength: np.ndarray) -> tuple[float, np.ndarray]:
        lead = sides @ strength
        fit = won @ log_expit(lead) + (1 - won) @ log_expit(-lead)
        return PRIOR * strength @ strength - fit, 2 * PRIOR * strength - sides.T @ (won - expit(lead))

    strength = minimize(loss, np.zeros(models), jac=True, method="BFGS", options={"gtol": 1e-8}).x
    chance = expit(sides @ strength)
    information = (sides.T * chance * (1 - chance)) @ sides + 2 * PRIOR * np.eye(models)
    centred = np.linalg.inv(information) @ (np.eye(models) - 1 / models)

    # Games on one prompt or conversation are correlated, so the sandwich variance is clustered.
    clusters = [units[game.prompt_id] if units else game.prompt_id for game in games]
    prompts, prompt_of = np.unique(clusters, return_inverse=True)
    errors = np.zeros((len(prompts), models))
    np.add.at(errors, prompt_of, sides * (won - chance)[:, None])
    by_prompt = ((errors @ centred) ** 2).sum(axis=0) * len(prompts) / max(len(prompts) - 1, 1)
    # That estimate is zero for a model that always wins, and the model's own variance is not.
    variance = np.maximum(by_prompt, centred.diagonal())
    reach = standard_errors(len(prompts), watched=watched) * np.sqrt(variance)
    return [Estimate(float(s), float(s - r), float(s + r)) for s, r in zip(strength, reach, strict=True)]
