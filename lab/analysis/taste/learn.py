"""From a dataset's votes to its `Taste`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.special import expit

from lab.analysis.checks.relevance import Similarity, WordOverlap
from lab.analysis.taste import regression
from lab.analysis.taste.attributes import ATTRIBUTES, is_english, measure
from lab.analysis.taste.evidence import Evidence, VotedPair, enough, gather
from lab.analysis.taste.report import OddVote, RaterTaste, Taste, Weight
from lab.analysis.verdicts.intervals import ALPHA
from lab.analysis.verdicts.reward_report import Judged, reward_report
from lab.progress import in_words
from lab.rating.pair_labels import Rater
from lab.scoring.specs import TasteSpec
from lab.types import Thread

_FOLDS = 10
_FEWEST_DIFFERING = 5
"""An attribute is weighed once the answers differ in it on this many prompts."""
_ODD_VOTES = 10
_ODD_CHANCE = 1 / 3


def learn(dataset: str, threads: Iterable[Thread], similarity: Similarity) -> Taste:
    """Raises `TooFewVotes`. Half of the chance of a false claim goes to the whole, and half to the raters."""
    evidence = gather(dataset, threads)
    table = _Table(evidence.pairs, similarity)
    decided = np.flatnonzero([pair.decided for pair in table.pairs])
    overall = table.weigh(decided, ALPHA / 2)
    parts = table.held_out_parts(decided)
    judged = [
        Judged(pair.prompt.id, pair.prompt.messages, pair.chosen.answer, pair.rejected.answer, margin)
        for pair, margin in zip(table.pairs, parts.sum(1).tolist(), strict=True)
        if pair.decided
    ]
    tested = reward_report(judged, scorer="", dataset=dataset, scope="unseen", voters=evidence.voters)
    fitted = zip(table.names, table.predictor(decided) / table.scales, strict=True)
    per_unit = {name: float(f"{weight:.3g}") for name, weight in sorted(fitted) if weight}
    return Taste(
        dataset=dataset,
        voters=evidence.voters,
        pairs=tested.pairs,
        prompts=tested.prompts,
        attributes=overall,
        raters=list(_raters(table, decided, overall)),
        accuracy=tested.accuracy,
        low=tested.low,
        high=tested.high,
        length_baseline=max(tested.length_baseline, 1 - tested.length_baseline),
        length_rule="longer" if tested.length_baseline >= 0.5 else "shorter",
        beats_length=tested.beats_length and tested.low > 0.5,
        odd_votes=_odd_votes(evidence, table, parts) if tested.low > 0.5 else [],
        notes=[*evidence.notes, *_notes(table, overall, similarity)],
        spec=TasteSpec(dataset, per_unit, "" if isinstance(similarity, WordOverlap) else similarity.name),
    )


class _Table:
    """Each pair's leads, in units of the attribute's typical lead. No unit depends on who won."""

    def __init__(self, pairs: Sequence[VotedPair], similarity: Similarity) -> None:
        self.pairs = pairs
        shown = {
            r.id: (pair.prompt.messages, r.answer) for pair in pairs for r in (pair.chosen, pair.rejected)
        }
        prompts, answers = zip(*shown.values(), strict=True)
        self.english = is_english(answers)
        self.names = [name for name, about in ATTRIBUTES.items() if self.english or not about.english_only]
        values = measure(self.names, prompts, answers, similarity)
        row_of = {response: row for row, response in enumerate(shown)}
        index_of = {id: index for index, id in enumerate(dict.fromkeys(pair.prompt.id for pair in pairs))}
        self._prompts = np.array([index_of[pair.prompt.id] for pair in pairs])
        self._sides = np.array([(row_of[pair.chosen.id], row_of[pair.rejected.id]) for pair in pairs])
        leads = values[self._sides[:, 0]] - values[self._sides[:, 1]]
        differing = np.count_nonzero(leads, axis=0)
        self.scales = np.where(differing, np.sqrt((leads**2).sum(0) / np.maximum(differing, 1)), 1)
        self.leads = leads / self.scales

    def weigh(self, rows: np.ndarray, alpha: float) -> list[Weight]:
        columns, design = self._design(rows)
        figures = np.column_stack(regression.estimates(design, alpha)).tolist()
        found = (Weight(self.names[column], *own) for column, own in zip(columns, figures, strict=True))
        return sorted(found, key=lambda weight: (not weight.clear, -abs(weight.weight)))

    def predictor(self, rows: np.ndarray) -> np.ndarray:
        """The scorer's weight on each attribute, as fitted to these pairs."""
        columns, design = self._design(rows)
        weights = np.zeros(len(self.names))
        weights[columns] = regression.predictor(design, ALPHA / 2)
        return weights

    def held_out_parts(self, rows: np.ndarray) -> np.ndarray:
        """Each attribute's part in every pair's margin, by weights fitted to `rows` of other prompts."""
        parts, folds = np.zeros_like(self.leads), self._prompts % _FOLDS
        for fold in np.unique(folds):
            parts[folds == fold] = self.leads[folds == fold] * self.predictor(rows[folds[rows] != fold])
        return parts

    def _design(self, rows: np.ndarray) -> tuple[list[int], regression.Design]:
        """The attributes that these pairs can weigh, and the regression on them."""
        prompts, leads = self._prompts[rows], self.leads[rows]
        columns = [i for i, lead in enumerate(leads.T) if len(set(prompts[lead != 0])) >= _FEWEST_DIFFERING]
        # However many pairs they are put in, n answers hold n - 1 independent comparisons.
        _, first = np.unique(self._sides[rows], return_index=True)
        answers, pairs = np.bincount(prompts[first // 2])[prompts], np.bincount(prompts)[prompts]
        return columns, regression.Design(leads[:, columns], np.minimum((answers - 1) / pairs, 1), prompts)


def _raters(table: _Table, decided: np.ndarray, overall: list[Weight]) -> Iterator[RaterTaste]:
    rows: dict[Rater, list[int]] = defaultdict(list)
    for row, pair in enumerate(table.pairs):
        for rater in pair.votes:
            rows[rater].append(row)
    weighed = {rater for rater, own in rows.items() if enough([table.pairs[row] for row in own])}
    for rater, own in sorted(rows.items(), key=lambda item: (item[0].kind, -len(item[1]), item[0].name)):
        if np.array_equal(own, decided):  # The same votes must not get two answers.
            weights = overall
        else:
            weights = table.weigh(np.array(own), ALPHA / 2 / len(weighed)) if rater in weighed else []
        yield RaterTaste(rater.name, rater.kind, len(own), weights)


def _odd_votes(evidence: Evidence, table: _Table, parts: np.ndarray) -> list[OddVote]:
    """One pair per prompt at most, or one odd answer would fill the list."""
    chances, found = expit(parts.sum(1)), dict[int, OddVote]()
    for row in np.argsort(chances, kind="stable"):
        if chances[row] > _ODD_CHANCE or len(found) == _ODD_VOTES:
            break
        pair = evidence.pairs[row]
        votes = {r: id for r, id in pair.votes.items() if r.kind == "person" or evidence.voters == "scorers"}
        if votes and pair.prompt.id not in found:
            against = parts[row].argmin()
            attribute = ATTRIBUTES[table.names[against]]
            found[pair.prompt.id] = OddVote(
                prompt_id=pair.prompt.id,
                prompt=pair.prompt.messages,
                chosen=pair.chosen.answer,
                rejected=pair.rejected.answer,
                raters=[str(rater) for rater in votes],
                vote_ids=list(votes.values()),
                chance=float(chances[row]),
                reason=attribute.more if table.leads[row, against] < 0 else attribute.less,
            )
    return list(found.values())


def _notes(table: _Table, overall: Sequence[Weight], similarity: Similarity) -> Iterator[str]:
    def titles(names: Iterable[str]) -> str:
        return in_words([ATTRIBUTES[name].title.lower() for name in names])

    if not table.english:
        left_out = titles(name for name in ATTRIBUTES if name not in table.names)
        yield f"The answers do not look like English, so these attributes are left out: {left_out}."
    weighed = {weight.name for weight in overall}
    if flat := titles(name for name in table.names if name not in weighed):
        yield f"Too few answers differ in these to weigh them: {flat}."
    yield f"Staying on topic is measured by {similarity.name}."
