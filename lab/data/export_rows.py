"""The rows of each kind of export."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations

from lab.data import groups
from lab.data.layouts import votes as vote_layout
from lab.data.pairing import offered
from lab.data.rows import Record
from lab.errors import LabError, unknown
from lab.store import contents, datasets, queues, votes
from lab.store.database import Database
from lab.types import Answer, Conversation, Prompt, Split, Thread, digest

KINDS: dict[str, Sequence[str]] = {
    "pairs": ("prompt", "chosen", "rejected"),
    "unpaired": ("prompt", "completion", "label"),
    "sft": ("messages",),
    "votes": vote_layout.COLUMNS,
    "prompts": ("prompt", "split"),
    "responses": ("prompt", "response", "source", "ended", "split"),
    "sheet": ("prompt", "a", "b", "winner", "rater", "edit", "note", "split"),
}
"""Each kind's own columns."""
FOR_TRAINING = ("pairs", "unpaired", "sft", "prompts")


class Export:
    def __init__(
        self, db: Database, dataset: str, kind: str, split: Split | None, exclude_raters: Collection[str] = ()
    ) -> None:
        if kind not in KINDS:
            raise unknown("kind of export", kind, KINDS)
        if split not in (None, "train", "test"):
            raise unknown("split", str(split), ("train", "test", "all"))
        if (kind, split) == ("sheet", "test"):
            raise LabError("A sheet holds only train prompts. Test prompts are judged in an arena.")
        self.db, self.kind, self._split, self._excluded = db, kind, split, set(exclude_raters)
        self._dataset = datasets.get(db, dataset)
        known = contents.raters(db, self._dataset.id) if exclude_raters else {}
        for rater in sorted(self._excluded - known.keys()):
            raise unknown("rater", rater, known)

    def extra_columns(self) -> dict[str, str]:
        """The prompts' columns, by their names in the file, where the kind's own names come first."""
        if self.kind not in ("prompts", "responses"):
            return {}
        names = datasets.column_names(self.db, self._dataset.id)
        own, extra = KINDS[self.kind], {}
        for name in names:
            free = name
            while free in own or (free != name and free in names):
                free = f"prompt_{free}"
            extra[free] = name
        return extra

    def has_weights(self) -> bool:
        prompts = datasets.prompts(self.db, self._dataset.id)
        return any("weight" in turn for prompt in prompts for turn in prompt.messages)

    def rows(self) -> Iterator[Record]:
        dataset, extra = self._dataset, self.extra_columns()

        def ending(prompt: Prompt) -> Record:
            given = {free: prompt.columns[name] for free, name in extra.items() if name in prompt.columns}
            return {"split": prompt.split, **given}

        prompts = datasets.prompts(self.db, dataset.id, self._split)
        if self.kind == "prompts":
            return ({"prompt": prompt.messages, **ending(prompt)} for prompt in prompts)
        if self.kind == "responses":
            return ({**row, **ending(prompt)} for prompt in prompts for row in _responses(self.db, prompt))
        threads = votes.threads(self.db, dataset.id, "train" if self.kind == "sheet" else self._split)
        if self._excluded:
            threads = (groups.without_raters(thread, self._excluded, scorers=False) for thread in threads)
        if self.kind == "sheet":
            return _sheet(self.db, dataset, threads)
        return (row for thread in threads for row in _FROM_VOTES[self.kind](thread))


def _completion(answer: Answer) -> Conversation:
    return [{"role": "assistant", "content": answer.text}]


def _pairs(thread: Thread) -> Iterator[Record]:
    if group := groups.group_of(thread):
        for pair in group.pairs:
            chosen, rejected = group.answers[pair.chosen], group.answers[pair.rejected]
            yield {"prompt": group.prompt, "chosen": _completion(chosen), "rejected": _completion(rejected)}


def _unpaired(thread: Thread) -> Iterator[Record]:
    for example in groups.unpaired_of(thread):
        yield {"prompt": example.prompt, "completion": _completion(example.answer), "label": example.good}


def _sft(thread: Thread) -> Iterator[Record]:
    examples = groups.demonstrations_of(thread) + groups.winners_of(thread)
    for answer in dict.fromkeys(example.answer for example in examples):
        yield {"messages": thread.prompt.messages + _completion(answer)}


def _votes(thread: Thread) -> Iterator[Record]:
    return (vote_layout.row_of(thread, vote) for vote in thread.votes)


_FROM_VOTES = {"pairs": _pairs, "unpaired": _unpaired, "sft": _sft, "votes": _votes}


def _responses(db: Database, prompt: Prompt) -> Iterator[Record]:
    """An edit is its author's vote, so it goes out with the votes."""
    for (_, source), answer in datasets.answers_by_source(db, prompt.id).items():
        if source != "edit":
            yield {
                "prompt": prompt.messages,
                "response": answer.text,
                "source": source,
                "ended": answer.ended,
            }


def _sheet(db: Database, dataset: datasets.Settings, threads: Iterable[Thread]) -> Iterator[Record]:
    """The pairs that still need a person's vote, in the queue's order."""
    turns, plain, queue = [], True, queues.get(db, dataset.name)
    for thread in threads:
        people = (vote for vote in thread.votes if vote.kind == "person")
        judged = {(pair, vote.rater) for vote in people for pair in combinations(sorted(vote.responses), 2)}
        voters = Counter(pair for pair, _ in judged)
        pairs = offered(db, queue, thread.prompt.id, thread.responses, voters)
        for at, pair in enumerate(pair for pair in pairs if voters[pair] < dataset.overlap):
            turns.append((pairs[pair] if queue.round else at, thread.prompt.id, pair))
            plain &= [turn["role"] for turn in thread.prompt.messages] == ["user"]
    for _, prompt_id, pair in sorted(turns):
        if (found := votes.thread(db, dataset.id, prompt_id)) and found.responses.keys() >= {*pair}:
            messages, texts = found.prompt.messages, [found.responses[response].text for response in pair]
            # By a hash, so that the sides say nothing of the source, and every copy of the sheet agrees.
            a, b = sorted(texts, key=lambda text: digest("side", messages, sorted(texts), text))
            # A column imports as conversations only if every cell holds one.
            prompt = messages[0]["content"] if plain else messages
            yield dict.fromkeys(KINDS["sheet"], "") | {"prompt": prompt, "a": a, "b": b, "split": "train"}
