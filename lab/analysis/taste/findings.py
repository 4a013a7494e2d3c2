"""What a judge's weights come to, in words.

Features overlap, so the weight of a taste for short words is spread over many of them. It is described by the
few that together come nearest to it (projection; Piironen et al. 2020, arXiv:1810.02406).
"""

from typing import NamedTuple, get_args

import numpy as np
from scipy.special import ndtr

from lab.analysis.taste.features import Feature, Features
from lab.analysis.taste.posterior import Posterior
from lab.judge_summary import FeatureKind, Finding

_MOST_FINDINGS = 4
_LIKELY = 0.9
"""The best of hundreds of descriptions is always likelier than not, so it must be likelier than this."""
_LEAST_SHARE = 0.08
"""Of the variance of the judge's scores, that a feature must add to be worth naming."""
_PLAINER, _PLAINEST = 1.3, 1.6
"""Where several describe a taste about as well, a named attribute is favoured, and above all length."""


class Effect(NamedTuple):
    feature: Feature
    weight: float
    error: float

    @property
    def probability(self) -> float:
        """That the weight has the right sign."""
        return float(ndtr(abs(self.weight) / self.error))


def main_effects(features: Features, posterior: Posterior) -> list[Effect]:
    """Beyond the criteria, the largest first."""
    beyond_F, covariance_FF = ~features.of_kind("criteria"), features.covariance_FF
    weights_F = posterior.mean_F * beyond_F
    nameable_F = beyond_F & np.array([bool(feature.title) for feature in features.about], bool)
    favour_F = np.where(features.of_kind("attributes"), _PLAINER, 1)
    favour_F[[feature.name == "length" for feature in features.about]] = _PLAINEST
    left_FF, named = covariance_FF, list[int]()
    while len(named) < _MOST_FINDINGS and nameable_F.any():
        gains_F = nameable_F * (left_FF @ weights_F) ** 2 / (left_FF.diagonal() + 1e-9)
        best = int((gains_F * favour_F).argmax())
        if gains_F[best] <= _LEAST_SHARE * (weights_F @ covariance_FF @ weights_F):
            break
        named.append(best)
        left_FF = left_FF - np.outer(left_FF[best], left_FF[best]) / left_FF[best, best]
    onto_KF = np.linalg.solve(covariance_FF[np.ix_(named, named)], covariance_FF[named]) * beyond_F
    errors_K = np.sqrt((onto_KF @ posterior.covariance_FF * onto_KF).sum(1))
    figures = zip(named, (onto_KF @ weights_F).tolist(), errors_K.tolist(), strict=True)
    found = (Effect(features.about[index], weight, error) for index, weight, error in figures)
    return [effect for effect in found if effect.probability >= _LIKELY]


def effects(features: Features, posterior: Posterior) -> list[Effect]:
    """The main effects, and then each other attribute's own weight."""
    main = main_effects(features, posterior)
    named, errors_F = {effect.feature for effect in main}, np.sqrt(posterior.covariance_FF.diagonal())
    own = map(Effect, features.about, posterior.mean_F.tolist(), errors_F.tolist())
    return main + [one for one in own if one.feature.kind == "attributes" and one.feature not in named]


def learned(features: Features, posterior: Posterior) -> list[Finding]:
    found = [
        Finding(one.feature.more if one.weight > 0 else one.feature.less, one.feature.kind, one.probability)
        for one in main_effects(features, posterior)
    ]
    return sorted(found, key=lambda finding: -finding.probability)


def shares(features: Features, weights_F: np.ndarray) -> dict[FeatureKind, float]:
    """By how far each kind of feature moves the scores of a prompt's answers apart."""
    spreads = {}
    for kind in get_args(FeatureKind):
        own_F = weights_F * features.of_kind(kind)
        spreads[kind] = float(np.sqrt(max(own_F @ features.covariance_FF @ own_F, 0)))
    if not any(spreads.values()):  # With no answers yet, there can only be criteria.
        spreads["criteria"] = float(weights_F.any())
    return {kind: spread / sum(spreads.values()) for kind, spread in spreads.items() if spread}
