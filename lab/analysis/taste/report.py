"""What a dataset's votes reward, and how that is put into words."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from lab.analysis.taste.attributes import ATTRIBUTES
from lab.analysis.taste.features import Feature
from lab.errors import LabError
from lab.judge_summary import JudgeSummary
from lab.progress import in_words
from lab.rating.pair_labels import Rater
from lab.scoring.specs import TasteSpec
from lab.types import Answer, Conversation, RaterKind

HELP = (
    "A weight is the log-odds that an answer gains by a typical lead in that attribute, allowing for the "
    "others: +1 turns 50% into 73%. One that is not clear is shrunk towards 0. "
    "None is clear unless the votes are more orderly than chance."
)


@dataclass(frozen=True)
class Weight:
    feature: Feature
    weight: float
    low: float
    high: float

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def clear(self) -> bool:
        """Whether the interval leaves out zero. Only then is the attribute said to matter."""
        return self.low > 0 or self.high < 0

    @property
    def title(self) -> str:
        return self.feature.title

    @property
    def english_only(self) -> bool:
        return self.name in ATTRIBUTES and ATTRIBUTES[self.name].english_only

    @property
    def rewards(self) -> str:
        """Such as "shorter answers", or nothing unless it is clear."""
        return "" if not self.clear else self.feature.more if self.weight > 0 else self.feature.less

    @property
    def span(self) -> str:
        return f"{self.low:+.2f} to {self.high:+.2f}"

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("name", "weight", "low", "high", "clear", "english_only")}


@dataclass(frozen=True)
class RaterTaste:
    rater: str
    kind: RaterKind
    pairs: int
    attributes: list[Weight]
    """Empty if the rater has too few votes."""

    @property
    def label(self) -> str:
        return str(Rater(self.kind, self.rater))

    @property
    def summary(self) -> str:
        return (_rewarded(self.attributes) or "nothing clear yet") if self.attributes else "too few votes"


@dataclass(frozen=True)
class Contrast:
    """Two answers that the judge finds far apart. They show a taste that has no good name."""

    prompt_id: int
    prompt: Conversation
    liked: Answer
    disliked: Answer


@dataclass(frozen=True)
class OddVote:
    """A choice that goes against the taste of the votes on other prompts."""

    prompt_id: int
    prompt: Conversation
    chosen: Answer
    rejected: Answer
    raters: list[str]
    vote_ids: list[int]
    chance: float
    """What that taste gave the chosen answer."""
    reason: str
    """What the rejected answer mostly had in its favour, such as "shorter answers"."""

    @property
    def sentence(self) -> str:
        chance = f"{self.chance:.0%}" if self.chance >= 0.01 else "under 1%"
        return f"The other votes give this choice a chance of {chance}, mostly as they reward {self.reason}."


@dataclass(frozen=True, repr=False)
class Taste:
    dataset: str
    voters: Literal["people", "scorers"]
    pairs: int
    prompts: int
    attributes: list[Weight]
    """The clear ones first, and then the largest."""
    criteria: dict[str, float]
    """By name, about the log-odds that an answer gains by passing."""
    raters: list[RaterTaste]
    accuracy: float
    """On each pair, of weights that were fitted without its prompt."""
    low: float
    high: float
    length_baseline: float
    """The accuracy of `length_rule`, which is the better of the two."""
    length_rule: Literal["longer", "shorter"]
    beats_length: bool
    summary: JudgeSummary
    contrasts: list[Contrast]
    odd_votes: list[OddVote]
    """The oddest first. There are none while the taste predicts no better than chance."""
    notes: list[str]
    spec: TasteSpec
    """The judge as a scorer, which needs no database."""

    @property
    def sentence(self) -> str:
        voters = f"{self.voters.capitalize()}'{'s' * (self.voters == 'people')} votes"
        rewarded = _rewarded(self.attributes)
        if self.criteria:
            beyond = f"{voters.lower()} reward {rewarded}" if rewarded else "nothing is clear yet"
            return f"The judge rewards passing the criteria. Beyond that, {beyond}."
        if rewarded:
            return f"{voters} reward {rewarded}."
        if self.summary.beats_chance:
            return f"{voters} show a taste, though no one attribute describes it."
        return f"{voters} show no clear taste yet. They are too few, or reward something not measured here."

    @property
    def criteria_sentence(self) -> str:
        worth = [f"{weight:+.2f} for “{name}”" for name, weight in self.criteria.items()]
        return f"Passing a criterion is worth {in_words(worth)}." if worth else ""

    @property
    def accuracy_sentence(self) -> str:
        if not self.pairs:
            return "There are no votes to test the judge on yet."
        return (
            f"On held-out prompts, the judge predicts {self.accuracy:.0%} of {self.pairs:,} pairs from "
            f"{self.prompts:,} prompts (95% interval {self.low:.0%} to {self.high:.0%}). "
            f'"The {self.length_rule} answer wins" gets {self.length_baseline:.0%}.'
        )

    @property
    def scorer_sentence(self) -> str:
        if self.summary.beats_chance:
            return f"The judge is better than chance, so it can be used as the scorer {self.spec.name}."
        if self.summary.usable:
            return f"The judge has criteria to go on, so it can be used as the scorer {self.spec.name}."
        advice = self.summary.advice
        return f"The judge is no better than chance, so {self.spec.name} cannot be a scorer yet. {advice}"

    def frozen(self) -> TasteSpec:
        """`spec`, for casting votes or giving rewards. It must beat chance, or have criteria."""
        if not self.summary.usable:
            raise LabError(f"{self.scorer_sentence} {self.accuracy_sentence}")
        return self.spec

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as `lab taste --json` prints them."""
        return {
            **{name: value for name, value in asdict(self).items() if name != "spec"},
            "attributes": [weight.to_dict() for weight in self.attributes],
            "raters": [{**vars(r), "attributes": [w.to_dict() for w in r.attributes]} for r in self.raters],
            "scorer": self.spec.name if self.summary.usable else None,
            "summary": self.summary.to_dict(),
            "beats_chance": self.summary.beats_chance,
            "sentence": self.sentence,
        }

    def __repr__(self) -> str:
        return "\n".join([self.sentence, self.accuracy_sentence, self.scorer_sentence])

    def _repr_html_(self) -> str:
        from lab.analysis.report import render

        return render("taste.html", taste=self, help=HELP, reach=reach)


def reach(weights: Sequence[Weight]) -> int:
    """The end of an axis that holds every interval."""
    return 1 + int(max((max(-weight.low, weight.high) for weight in weights), default=0))


def _rewarded(weights: Sequence[Weight]) -> str:
    return in_words([weight.rewards for weight in weights if weight.clear])
