"""What a dataset's votes reward, and how that is put into words."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from lab.analysis.taste.attributes import ATTRIBUTES
from lab.errors import LabError
from lab.progress import in_words
from lab.rating.pair_labels import Rater
from lab.scoring.specs import TasteSpec
from lab.types import Answer, Conversation, RaterKind

HELP = (
    "A weight is the log-odds that an answer gains by a typical lead in that attribute, allowing for the "
    "others: +1 turns 50% into 73%. One that is not clear is shrunk towards 0. "
    "The 95% intervals hold all together, across attributes and raters."
)


@dataclass(frozen=True)
class Weight:
    name: str
    weight: float
    low: float
    high: float

    @property
    def clear(self) -> bool:
        """Whether the interval leaves out zero. Only then is the attribute said to matter."""
        return self.low > 0 or self.high < 0

    @property
    def title(self) -> str:
        return ATTRIBUTES[self.name].title

    @property
    def english_only(self) -> bool:
        return ATTRIBUTES[self.name].english_only

    @property
    def rewards(self) -> str:
        """Such as "shorter answers", or nothing unless it is clear."""
        attribute = ATTRIBUTES[self.name]
        return "" if not self.clear else attribute.more if self.weight > 0 else attribute.less

    @property
    def span(self) -> str:
        return f"{self.low:+.2f} to {self.high:+.2f}"

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "clear": self.clear, "english_only": self.english_only}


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
    raters: list[RaterTaste]
    accuracy: float
    """On each pair, of weights that were fitted without its prompt."""
    low: float
    high: float
    length_baseline: float
    """The accuracy of `length_rule`, which is the better of the two."""
    length_rule: Literal["longer", "shorter"]
    beats_length: bool
    odd_votes: list[OddVote]
    """The oddest first. There are none while the taste predicts no better than chance."""
    notes: list[str]
    spec: TasteSpec
    """A scorer that holds these weights, and so needs no database."""

    @property
    def sentence(self) -> str:
        voters = f"{self.voters.capitalize()}'{'s' * (self.voters == 'people')} votes"
        if rewarded := _rewarded(self.attributes):
            return f"{voters} reward {rewarded}."
        return f"{voters} show no clear taste yet. They are too few, or reward something not measured here."

    @property
    def accuracy_sentence(self) -> str:
        return (
            f"On held-out prompts, the weights predict {self.accuracy:.0%} of {self.pairs:,} pairs from "
            f"{self.prompts:,} prompts (95% interval {self.low:.0%} to {self.high:.0%}). "
            f'"The {self.length_rule} answer wins" gets {self.length_baseline:.0%}.'
        )

    @property
    def scorer_sentence(self) -> str:
        if self.beats_length:
            return f"The taste beats length, so it can be used as the scorer {self.spec.name}."
        doubt = " beyond chance" * (self.accuracy > self.length_baseline)
        instead = f', or use the scorer "{self.length_rule}"' * any(
            weight.name == "length" and weight.clear for weight in self.attributes
        )
        return (
            f"The taste does not beat length{doubt}, so {self.spec.name} cannot be a scorer yet. "
            f"Rate more prompts{instead}."
        )

    def frozen(self) -> TasteSpec:
        """`spec`, for casting votes or giving rewards. It must beat length."""
        if not self.beats_length:
            raise LabError(f"{self.scorer_sentence} {self.accuracy_sentence}")
        return self.spec

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as `lab taste --json` prints them."""
        return {
            **{name: value for name, value in asdict(self).items() if name != "spec"},
            "attributes": [weight.to_dict() for weight in self.attributes],
            "raters": [{**vars(r), "attributes": [w.to_dict() for w in r.attributes]} for r in self.raters],
            "scorer": self.spec.name if self.beats_length else None,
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
