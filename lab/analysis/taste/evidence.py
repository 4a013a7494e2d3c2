"""What a team has said about answers to its train prompts, as comparisons."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from lab.data.groups import labels_of, majority
from lab.errors import LabError
from lab.rating.pair_labels import Rater
from lab.scoring.specs import is_taste
from lab.types import Answer, Prompt, Thread, Vote, digest

FEWEST_PAIRS, FEWEST_PROMPTS = 20, 10
MOST_PROMPTS = 5_000
_RIVALS = 4


class TooFewVotes(LabError):
    """The votes cannot show a taste yet."""


@dataclass(frozen=True)
class Comparison:
    prompt: Prompt
    chosen: Answer
    rejected: Answer
    basis: Literal["majority", "minority", "tie", "edit"]
    """An edit is taken to beat the model's answers. A minority's choice counts only for its raters."""
    votes: dict[Rater, int] = field(default_factory=dict)
    """The id of the vote of each rater who chose this way."""


@dataclass(frozen=True)
class Evidence:
    comparisons: list[Comparison]
    """By prompt, in the order of a hash, with the prompts that people have voted on first."""
    labelled: list[tuple[Prompt, Answer, bool]]
    """Answers that were called good, or as in "both bad", bad."""
    voters: Literal["people", "scorers"]
    edits: int
    both_bad: float
    """The share of the votes that called their answers bad."""
    notes: list[str]

    @property
    def decided(self) -> list[Comparison]:
        return [one for one in self.comparisons if one.basis == "majority"]


def gather(
    threads: Iterable[Thread], rivals: Mapping[int, Sequence[Answer]], samples: Mapping[int, Sequence[Answer]]
) -> Evidence:
    """People's votes decide. Until they are enough, scorers' fill in where they are not.

    `rivals` are by an edit's id. An edit with none is compared with `samples`, which are by its prompt's id.
    """
    train = (thread for thread in threads if thread.prompt.split == "train")
    usable = (replace(t, votes=[v for v in t.votes if not is_taste(v.rater)]) for t in train)
    said = [t for t in usable if t.votes or any(r.demonstration for r in t.responses.values())]
    said.sort(key=lambda t: (not _cast([t], ["person"]), not t.votes, digest("taste", t.prompt.messages)))
    notes = []
    if len(said) > MOST_PROMPTS:
        notes.append(f"This is a sample of {MOST_PROMPTS:,} of the {len(said):,} prompts that have votes.")
        del said[MOST_PROMPTS:]

    def counting(*kinds: str) -> Evidence:
        compared = (one for t in said for one in (*_voted(t, kinds), *_edited(t, rivals, samples)))
        cast = _cast(said, kinds)
        return Evidence(
            comparisons=[one for one in compared if not (one.chosen.only_calls or one.rejected.only_calls)],
            labelled=[one for thread in said for one in _labelled(thread, kinds)],
            voters="scorers" if "scorer" in kinds else "people",
            edits=sum(r.demonstration for thread in said for r in thread.responses.values()),
            both_bad=sum(vote.label == "bad" for vote in cast) / max(len(cast), 1),
            notes=notes,
        )

    by_people = counting("person")
    if not _cast(said, ["scorer"]):
        return by_people
    if enough(by_people.decided):
        notes.append("The overall taste is people's alone. Scorers' votes count only under their names.")
        return by_people
    if by_people.decided:
        notes.append(
            f"People's votes are too few to stand alone, so scorers' fill in until people have decided "
            f"{FEWEST_PAIRS} pairs on {FEWEST_PROMPTS} prompts."
        )
    return counting("person", "scorer")


def enough(pairs: Sequence[Comparison]) -> bool:
    return len(pairs) >= FEWEST_PAIRS and count_prompts(pairs) >= FEWEST_PROMPTS


def count_prompts(pairs: Iterable[Comparison]) -> int:
    return len({pair.prompt.id for pair in pairs})


def _cast(threads: Iterable[Thread], kinds: Collection[str]) -> list[Vote]:
    return [vote for thread in threads for vote in thread.votes if vote.kind in kinds]


def _voted(thread: Thread, kinds: Collection[str]) -> Iterator[Comparison]:
    counted, answers = _cast([thread], kinds), {id: r.answer for id, r in thread.responses.items()}
    decided = set(majority(counted))
    backers: dict[tuple[int, int], dict[Rater, int]] = defaultdict(dict)
    for vote in thread.votes:
        for pair in vote.preferences():
            backers[pair][Rater(vote.kind, vote.rater)] = vote.id
    for (better, worse), votes in backers.items():
        basis: Literal["majority", "minority"] = "majority" if (better, worse) in decided else "minority"
        yield Comparison(thread.prompt, answers[better], answers[worse], basis, votes)
    for one, other in sorted({(min(pair), max(pair)) for vote in counted for pair in vote.ties()}):
        if decided.isdisjoint([(one, other), (other, one)]):
            yield Comparison(thread.prompt, answers[one], answers[other], "tie")


def _edited(
    thread: Thread, rivals: Mapping[int, Sequence[Answer]], samples: Mapping[int, Sequence[Answer]]
) -> Iterator[Comparison]:
    """As in DITTO (Shaikh et al. 2024, arXiv:2406.00888). An answer with a vote is left to that."""
    seen = {response for vote in thread.votes for response in vote.responses}
    stored = [r.answer for r in thread.responses.values() if not r.demonstration and r.id not in seen]
    known = {r.text for r in thread.responses.values() if r.demonstration or r.id in seen}
    for edit in (response for response in thread.responses.values() if response.demonstration):
        beaten = dict.fromkeys(rivals.get(edit.id) or [*stored, *samples.get(thread.prompt.id, ())])
        for rival in [answer for answer in beaten if answer.text not in known][:_RIVALS]:
            yield Comparison(thread.prompt, edit.answer, rival, "edit")


def _labelled(thread: Thread, kinds: Collection[str]) -> Iterator[tuple[Prompt, Answer, bool]]:
    for response, margin in labels_of(_cast([thread], kinds)).items():
        if margin and not (answer := thread.responses[response].answer).only_calls:
            yield thread.prompt, answer, margin > 0
