"""One judge, from a team's criteria, guidelines, edits and votes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from lab.analysis.checks.relevance import Encoder, Similarity
from lab.analysis.taste import asking, findings, posterior
from lab.analysis.taste.attributes import attribute, measure
from lab.analysis.taste.evidence import Comparison, Evidence
from lab.analysis.taste.features import LOG_ODDS, Features, Samples
from lab.analysis.taste.posterior import Comparisons
from lab.analysis.verdicts.reward_report import Judged, RewardReport, reward_report
from lab.judge_summary import JudgeSummary
from lab.rating.selection import CandidatePair
from lab.scoring.criteria import Criteria
from lab.scoring.specs import TasteSpec
from lab.scoring.taste import CRITERION, TasteScorer, is_broken
from lab.types import Answer, Estimate, Progress, Prompt, digest, no_progress

_FOLDS = 10
_LEAST_FOR_A_CRITERION = 0.1
"""The team accepted it, so no votes can turn it round."""
_LABEL_COUNT = 0.25
"""What a label counts for. It compares an answer with answers to other prompts, so it says little."""


class LearnedJudge:
    """`samples` are answers that nobody has judged. They show how answers vary, and the common words."""

    def __init__(
        self,
        dataset: str,
        evidence: Evidence,
        criteria: Criteria,
        guidelines: str,
        similarity: Similarity,
        samples: Samples = (),
        progress: Progress = no_progress,
    ) -> None:
        self.dataset, self.evidence, self.criteria, self.similarity = dataset, evidence, criteria, similarity
        self.features = Features(_every_answer(evidence, samples), criteria, guidelines, similarity, progress)
        self.compared = self.compare([one for one in evidence.comparisons if one.basis != "minority"])
        self._data = Comparisons(*map(np.concatenate, zip(self.compared, self._labels(), strict=True)))
        self._prior = self.features.prior()
        self.posterior = posterior.fit(self._prior, *self._data.sums())
        self.weights_F = self._rewards(self.posterior.mean_F)

    @cached_property
    def spec(self) -> TasteSpec:
        """The judge as a scorer that needs no database. So it has no helper, and leaves out the questions."""
        spec, asked = self._whole_spec, {CRITERION + one.name for one in self.criteria.records if one.ask}
        weights = {name: weight for name, weight in spec.weights.items() if name not in asked}
        return replace(spec, weights=weights, criteria=[one for one in spec.criteria if "ask" not in one])

    def score(self, samples: Samples, progress: Progress = no_progress) -> list[list[float]]:
        """For each prompt, its answers' scores. An answer that only calls a tool gets NaN."""
        prompts = [prompt for prompt, own in samples for _ in own]
        scores = iter(
            scorer_of(self._whole_spec, self.criteria, self.similarity).score(
                [prompt.messages for prompt in prompts],
                [answer for _, own in samples for answer in own],
                progress,
                [prompt.columns for prompt in prompts],
            )
        )
        return [list(islice(scores, len(own))) for _, own in samples]

    def with_information(self, pairs: Sequence[CandidatePair]) -> list[CandidatePair]:
        """Each pair with what a vote on it would teach. Their answers must have been among the samples."""
        leads_NF = self.leads([(pair.prompt_id, pair.first, pair.second) for pair in pairs])
        found = asking.information(self.posterior, self.features.blunted(leads_NF), pairs)
        return [replace(pair, information=value) for pair, value in zip(pairs, found.tolist(), strict=True)]

    @cached_property
    def chance(self) -> float:
        """Votes that follow only the floors give the scorer nothing, so the test leaves those out."""
        return posterior.chance(self.features.prior(rewarded_only=True), self.compared)

    @cached_property
    def summary(self) -> JudgeSummary:
        tested = self.tested
        return JudgeSummary(
            pairs=len(self.evidence.decided),
            edits=self.evidence.edits,
            criteria=len(self.criteria),
            both_bad=self.evidence.both_bad,
            accuracy=Estimate(tested.accuracy, tested.low, tested.high) if tested else None,
            chance=self.chance,
            learned=findings.learned(self.features, self.posterior),
            shares=findings.shares(self.features, self.weights_F),
        )

    @cached_property
    def tested(self) -> RewardReport | None:
        """How the scorer does on the votes of prompts that it was not fitted to. None with no votes."""
        decided = self.evidence.decided
        floors_N = np.array([is_broken(pair.rejected) - is_broken(pair.chosen) for pair in decided])
        margins_N = np.where(floors_N, floors_N, self.held_out_NF.sum(1))
        judged = [
            Judged(pair.prompt.id, pair.prompt.messages, pair.chosen, pair.rejected, margin)
            for pair, margin in zip(decided, margins_N.tolist(), strict=True)
        ]
        if not judged:
            return None
        return reward_report(
            judged, scorer="", dataset=self.dataset, scope="unseen", voters=self.evidence.voters
        )

    @cached_property
    def held_out_NF(self) -> np.ndarray:
        """Each feature's part in each decided pair's log-odds, by weights fitted to the other prompts."""
        decided, (precision_FF, gradient_F) = self.evidence.decided, self._data.sums()
        parts_NF = self.leads([(pair.prompt.id, pair.chosen, pair.rejected) for pair in decided]) * LOG_ODDS
        prompts_N = np.array([pair.prompt.id for pair in decided])
        prompts = list(dict.fromkeys(prompts_N))
        for fold in (prompts[start::_FOLDS] for start in range(min(_FOLDS, len(prompts)))):
            own_FF, own_F = self._data.where(np.isin(self._data.prompts_N, fold)).sums()
            fitted = posterior.fit(self._prior, precision_FF - own_FF, gradient_F - own_F)
            parts_NF[np.isin(prompts_N, fold)] *= self._rewards(fitted.mean_F)
        return parts_NF

    def leads(self, pairs: Iterable[tuple[int, Answer, Answer]]) -> np.ndarray:
        rows, values_AF = self.features.rows, self.features.values_AF
        sides = np.array([(rows[id, first], rows[id, second]) for id, first, second in pairs], int).reshape(
            -1, 2
        )
        return values_AF[sides[:, 0]] - values_AF[sides[:, 1]]

    def compare(self, pairs: Sequence[Comparison]) -> Comparisons:
        """However many pairs they are put in, n answers hold n - 1 comparisons. An edit's rivals hold one."""
        voted = [pair for pair in pairs if pair.basis != "edit"]
        shown = {(pair.prompt.id, answer) for pair in voted for answer in (pair.chosen, pair.rejected)}
        answers = Counter(prompt_id for prompt_id, _ in shown)
        sharing = Counter((pair.prompt.id, pair.basis == "edit") for pair in pairs)

        def count(pair: Comparison) -> float:
            held = 1 if pair.basis == "edit" else answers[pair.prompt.id] - 1
            return min(held / sharing[pair.prompt.id, pair.basis == "edit"], 1)

        return Comparisons(
            self.features.blunted(self.leads((pair.prompt.id, pair.chosen, pair.rejected) for pair in pairs)),
            np.array([pair.basis != "tie" for pair in pairs], float),
            np.array([count(pair) for pair in pairs]),
            np.array([pair.prompt.id for pair in pairs], int),
        )

    def _labels(self) -> Comparisons:
        """A bad answer loses to the typical answer that was not called bad, and a good one likewise wins.

        Answers to different prompts differ most in their subject, so only what is counted is compared.
        """
        features, labelled = self.features, self.evidence.labelled
        rows_N = np.array([features.rows[prompt.id, answer] for prompt, answer, _ in labelled], int)
        signs_N = np.array([1 if good else -1 for _, _, good in labelled])
        judged = [(one.prompt.id, a) for one in self.evidence.comparisons for a in (one.chosen, one.rejected)]
        seen = {*rows_N, *(features.rows[key] for key in judged)}
        leads_NF = np.zeros((len(labelled), len(features.about)))
        for sign in (-1, 1):
            if others := sorted(seen - set(rows_N[signs_N == sign])):
                own_NF = features.values_AF[rows_N[signs_N == sign]]
                leads_NF[signs_N == sign] = own_NF - features.values_AF[others].mean(0)
        leads_NF[:, features.of_kind("meaning") | features.of_kind("guidelines")] = 0
        prompts_N = np.array([prompt.id for prompt, _, _ in labelled], int)
        return Comparisons(
            features.blunted(leads_NF), signs_N, np.full(len(labelled), _LABEL_COUNT), prompts_N
        )

    def _rewards(self, weights_F: np.ndarray) -> np.ndarray:
        least_F = np.where(self.features.of_kind("criteria"), _LEAST_FOR_A_CRITERION, -np.inf)
        return np.maximum(weights_F, least_F) * self.features.rewarded_F

    @cached_property
    def _whole_spec(self) -> TasteSpec:
        return self.features.spec(self.dataset, self.weights_F)


def scorer_of(spec: TasteSpec, criteria: Criteria, similarity: Similarity) -> TasteScorer:
    for name in spec.weights.keys() - {CRITERION + name for name in criteria.names}:
        attribute(name)  # Which refuses an unknown one.
    embed = similarity.embed if isinstance(similarity, Encoder) else None
    return TasteScorer(spec, partial(measure, similarity=similarity), criteria.passes, embed)


def _every_answer(evidence: Evidence, samples: Samples) -> Samples:
    """Each once, in the order of a hash, which says nothing of who won."""

    def mentioned() -> Iterator[tuple[Prompt, Sequence[Answer]]]:
        yield from ((one.prompt, (one.chosen, one.rejected)) for one in evidence.comparisons)
        yield from ((prompt, (answer,)) for prompt, answer, _ in evidence.labelled)
        yield from samples

    prompts, answers = {}, defaultdict[int, set[Answer]](set)
    for prompt, own in mentioned():
        prompts[prompt.id] = prompt
        answers[prompt.id].update(own)
    return [(prompt, sorted(answers[id], key=lambda a: digest(repr(a)))) for id, prompt in prompts.items()]
