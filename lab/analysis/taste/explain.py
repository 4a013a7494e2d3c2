"""From a judge to the `Taste` that explains it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.special import expit, ndtri

from lab.analysis.checks.relevance import Encoder
from lab.analysis.taste import findings, posterior
from lab.analysis.taste.attributes import ATTRIBUTES, FLOORS
from lab.analysis.taste.evidence import (
    FEWEST_PAIRS,
    FEWEST_PROMPTS,
    Comparison,
    TooFewVotes,
    count_prompts,
    enough,
)
from lab.analysis.taste.features import LOG_ODDS
from lab.analysis.taste.judge import LearnedJudge
from lab.analysis.taste.report import Contrast, OddVote, RaterTaste, Taste, Weight
from lab.analysis.verdicts.intervals import ALPHA, UNKNOWN
from lab.progress import in_words
from lab.rating.pair_labels import Rater

_ODD_VOTES, _CONTRASTS = 10, 3
_ODD_CHANCE = 1 / 3


def explain(judge: LearnedJudge) -> Taste:
    """Raises `TooFewVotes`, unless criteria or edits give the judge something to go on."""
    evidence, decided = judge.evidence, judge.evidence.decided
    if not (
        enough([one for one in evidence.comparisons if one.basis in ("majority", "edit")]) or judge.criteria
    ):
        raise TooFewVotes(
            f'"{judge.dataset}" has too few votes to show a taste. It takes {FEWEST_PAIRS} decided pairs on '
            f"{FEWEST_PROMPTS} train prompts, and there are {len(decided):,} on {count_prompts(decided):,}. "
            "Rate more prompts, import votes, or add criteria."
        )
    summary, tested = judge.summary, judge.tested
    accuracy, longer = summary.accuracy or UNKNOWN, tested.length_baseline if tested else 0.5
    overall = _weights(judge, judge.posterior, judge.compared, ALPHA / 2)
    criteria_C = LOG_ODDS * judge.weights_F[judge.features.of_kind("criteria")]
    return Taste(
        dataset=judge.dataset,
        voters=evidence.voters,
        pairs=len(decided),
        prompts=count_prompts(decided),
        attributes=overall,
        criteria=dict(zip(judge.criteria.names, criteria_C.tolist(), strict=True)),
        raters=list(_raters(judge, overall)),
        accuracy=accuracy.value,
        low=accuracy.low,
        high=accuracy.high,
        length_baseline=max(longer, 1 - longer),
        length_rule="longer" if longer >= 0.5 else "shorter",
        beats_length=bool(tested and tested.beats_length and tested.low > 0.5),
        summary=summary,
        contrasts=_contrasts(judge) if summary.usable else [],
        odd_votes=_odd_votes(judge) if accuracy.low > 0.5 else [],
        notes=[*evidence.notes, *_notes(judge, overall)],
        spec=judge.spec,
    )


def _weights(
    judge: LearnedJudge, fitted: posterior.Posterior, data: posterior.Comparisons, alpha: float
) -> list[Weight]:
    """Unless the votes pass the test against chance at `alpha`, every interval takes in zero."""
    orderly = posterior.chance(judge.features.prior(), data) <= max(alpha, 0.001)
    found = []
    for feature, weight, error in findings.effects(judge.features, fitted):
        low, high = (LOG_ODDS * (weight + side * ndtri(1 - alpha / 2) * error) for side in (-1, 1))
        ends = (low, high) if orderly else (min(low, 0), max(high, 0))
        found.append(Weight(feature, LOG_ODDS * weight, *map(float, ends)))
    return sorted(found, key=lambda weight: (not weight.clear, -abs(weight.weight)))


def _raters(judge: LearnedJudge, overall: list[Weight]) -> Iterator[RaterTaste]:
    """Half of the chance of a false claim goes to the team, and the raters share the other half."""
    backed: dict[Rater, list[Comparison]] = defaultdict(list)
    for pair in judge.evidence.comparisons:
        for rater in pair.votes:
            backed[rater].append(pair)
    weighed = {rater for rater, own in backed.items() if enough(own)}
    for rater, own in sorted(backed.items(), key=lambda item: (item[0].kind, -len(item[1]), item[0].name)):
        weights = []
        if rater in weighed and own == judge.evidence.decided:  # The same votes must not get two answers.
            weights = overall
        elif rater in weighed:
            data = judge.compare(own)
            fitted = posterior.fit(judge.features.prior(), *data.sums())
            weights = _weights(judge, fitted, data, ALPHA / 2 / len(weighed))
        yield RaterTaste(rater.name, rater.kind, len(own), weights)


def _contrasts(judge: LearnedJudge) -> list[Contrast]:
    """The pairs that it finds furthest apart, of about one length, so that the rest of its taste shows."""
    pairs = [pair for pair in judge.evidence.comparisons if pair.chosen.ended and pair.rejected.ended]
    gaps = judge.leads((pair.prompt.id, pair.chosen, pair.rejected) for pair in pairs) @ judge.weights_F
    sizes = np.array([sorted([len(p.chosen.text), len(p.rejected.text)]) for p in pairs]).reshape(-1, 2)
    found = dict[int, Contrast]()
    for row in np.argsort(-abs(gaps) * sizes[:, 0] / (sizes[:, 1] + 1), kind="stable"):
        if len(found) == _CONTRASTS or not gaps[row]:
            break
        pair = pairs[row]
        liked, disliked = (pair.chosen, pair.rejected) if gaps[row] > 0 else (pair.rejected, pair.chosen)
        found.setdefault(pair.prompt.id, Contrast(pair.prompt.id, pair.prompt.messages, liked, disliked))
    return list(found.values())


def _odd_votes(judge: LearnedJudge) -> list[OddVote]:
    """One pair per prompt at most, or one odd answer would fill the list."""
    evidence, decided, parts_NF = judge.evidence, judge.evidence.decided, judge.held_out_NF
    reasons = list(_reasons(judge))
    chances, found = expit(parts_NF.sum(1)), dict[int, OddVote]()
    for row in np.argsort(chances, kind="stable"):
        if chances[row] > _ODD_CHANCE or len(found) == _ODD_VOTES:
            break
        pair = decided[row]
        votes = {r: id for r, id in pair.votes.items() if r.kind == "person" or evidence.voters == "scorers"}
        if votes and pair.prompt.id not in found:
            (leads_F,) = judge.leads([(pair.prompt.id, pair.chosen, pair.rejected)])
            against = [(leads_F[column] * weight, text) for column, weight, text in reasons]
            found[pair.prompt.id] = OddVote(
                prompt_id=pair.prompt.id,
                prompt=pair.prompt.messages,
                chosen=pair.chosen,
                rejected=pair.rejected,
                raters=[str(rater) for rater in votes],
                vote_ids=list(votes.values()),
                chance=float(chances[row]),
                reason=min([(-1e-9, "the rejected answer's style"), *against])[1],
            )
    return list(found.values())


def _reasons(judge: LearnedJudge) -> Iterator[tuple[int, float, str]]:
    """The column, the weight and the wording of each criterion and main effect."""
    about = judge.features.about
    for column in np.flatnonzero(judge.features.of_kind("criteria")).tolist():
        yield column, judge.weights_F[column], about[column].more
    for feature, weight, _ in findings.main_effects(judge.features, judge.posterior):
        yield about.index(feature), weight, feature.more if weight > 0 else feature.less


def _notes(judge: LearnedJudge, overall: Sequence[Weight]) -> Iterator[str]:
    def titles(names: Iterable[str]) -> str:
        return in_words([ATTRIBUTES[name].title.lower() for name in names])

    left_out = [
        name for name, about in ATTRIBUTES.items() if about.english_only and not judge.features.english
    ]
    if left_out:
        yield f"The answers do not look like English, so these attributes are left out: {titles(left_out)}."
    weighed = {weight.name for weight in overall}
    if weighed and (flat := titles(name for name in ATTRIBUTES if name not in {*weighed, *left_out})):
        yield f"Too few answers differ in these to weigh them: {flat}."
    if floors := titles(weight.name for weight in overall if weight.clear and weight.name in FLOORS):
        yield f"These help to explain the votes, but the scorer gives no reward for them: {floors}."
    if isinstance(judge.similarity, Encoder):
        yield f"Meaning and staying on topic are measured by {judge.similarity.name}."
    else:
        yield "No sentence encoder was used, so meaning and the guidelines are not weighed."
