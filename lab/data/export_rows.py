"""The rows of each kind of export."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, combinations

from lab.data import groups
from lab.data.cells import calls
from lab.data.conversations import Conversations
from lab.data.layouts import votes as vote_layout
from lab.data.pairing import offered
from lab.data.rows import Record
from lab.data.system_turns import system_of
from lab.errors import LabError, unknown
from lab.store import contents, datasets, queues, votes
from lab.store.database import Database
from lab.types import (
    Answer,
    Conversation,
    Example,
    Prompt,
    Split,
    Thread,
    ToolCall,
    digest,
    tools_of,
    user_turn,
    without,
)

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
CONVERSATIONS = ("prompt", "chosen", "rejected", "completion", "messages")
"""The columns that hold messages."""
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

    @cached_property
    def has_only_text(self) -> bool:
        """Whether the dataset has no tools, calls or reasoning."""
        return datasets.has_only_text(self.db, self._dataset.id)

    def columns(self) -> list[str]:
        """The kind's own."""
        prompts = datasets.prompts(self.db, self._dataset.id, "train") if self.kind == "sheet" else ()
        system = ["system"] if any(_system_apart(prompt.messages)[0] for prompt in prompts) else []
        return [*KINDS[self.kind], *system, *([] if self.has_only_text else ["tools"])]

    def extra_columns(self) -> dict[str, str]:
        """The prompts' columns, by their names in the file, where the kind's own names come first."""
        if self.kind not in ("prompts", "responses"):
            return {}
        names = datasets.column_names(self.db, self._dataset.id)
        own, extra = self.columns(), {}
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
        return self._rows() if self.has_only_text else map(_with_tools_apart, self._rows())

    def _rows(self) -> Iterator[Record]:
        dataset, extra = self._dataset, self.extra_columns()

        def ending(prompt: Prompt) -> Record:
            given = {free: prompt.columns[name] for free, name in extra.items() if name in prompt.columns}
            return {"split": prompt.split, **given}

        prompts = datasets.prompts(self.db, dataset.id, self._split)
        if self.kind == "prompts":
            return ({"prompt": prompt.messages, **ending(prompt)} for prompt in prompts)
        if self.kind == "responses":
            return ({**row, **ending(prompt)} for prompt in prompts for row in self._responses(prompt))
        if self.kind == "sheet":
            return _sheet(self.db, dataset, self._threads("train"))
        if self.kind == "sft":
            return self._conversations()
        return (row for thread in self._threads(self._split) for row in _FROM_VOTES[self.kind](thread))

    def _threads(self, split: Split | None) -> Iterable[Thread]:
        threads = votes.threads(self.db, self._dataset.id, split)
        if not self._excluded:
            return threads
        return (groups.without_raters(thread, self._excluded, scorers=False) for thread in threads)

    def _conversations(self) -> Iterator[Record]:
        examples: Iterable[Example] = chain.from_iterable(map(_examples, self._threads(self._split)))
        if not self.has_only_text:
            every = ((thread.prompt.messages, _examples(thread)) for thread in self._threads(self._split))
            examples = Conversations(every).to_learn(examples)
        return ({"messages": [*example.prompt, example.answer.message]} for example in examples)

    def _responses(self, prompt: Prompt) -> Iterator[Record]:
        """An edit is its author's vote, so it goes out with the votes."""
        for (_, source), answer in datasets.answers_by_source(self.db, prompt.id).items():
            if source != "edit":
                yield {
                    "prompt": prompt.messages,
                    "response": answer.text if self.has_only_text else _written(answer),
                    "source": source,
                    "ended": answer.ended,
                }


def _with_tools_apart(row: Record) -> Record:
    """With the prompt's tools in a column of their own, as OpenAI and TRL read them."""
    chats = {name: row[name] for name in CONVERSATIONS if isinstance(row.get(name), list)}
    tools = [tool for chat in chats.values() for tool in tools_of(chat)]
    written = {name: list(map(calls.written, chat)) for name, chat in chats.items()}
    return row | written | ({"tools": tools} if tools else {})


def _written(answer: Answer) -> list[Record]:
    return [calls.written(answer.message)]


def _blind(answer: Answer) -> Answer:
    """Without its reasoning, or the ids and spacing that would show which server made its calls."""
    plain = (ToolCall(call.name, call.arguments, as_object=call.values is not None) for call in answer.calls)
    return Answer(answer.text, calls=tuple(plain))


def _examples(thread: Thread) -> list[Example]:
    both = groups.demonstrations_of(thread) + groups.winners_of(thread)
    return list({example.answer: example for example in both}.values())


def _pairs(thread: Thread) -> Iterator[Record]:
    if group := groups.group_of(thread):
        for pair in group.pairs:
            chosen, rejected = group.answers[pair.chosen], group.answers[pair.rejected]
            yield {"prompt": group.prompt, "chosen": [chosen.message], "rejected": [rejected.message]}


def _unpaired(thread: Thread) -> Iterator[Record]:
    for example in groups.unpaired_of(thread):
        yield {"prompt": example.prompt, "completion": [example.answer.message], "label": example.good}


def _votes(thread: Thread) -> Iterator[Record]:
    return (vote_layout.row_of(thread, vote) for vote in thread.votes)


_FROM_VOTES = {"pairs": _pairs, "unpaired": _unpaired, "votes": _votes}


def _sheet(db: Database, dataset: datasets.Settings, threads: Iterable[Thread]) -> Iterator[Record]:
    """The pairs that still need a person's vote, in the queue's order."""
    turns, plain, spoken, queue = [], True, True, queues.get(db, dataset.name)
    for thread in threads:
        people = (vote for vote in thread.votes if vote.kind == "person")
        judged = {(pair, vote.rater) for vote in people for pair in combinations(sorted(vote.responses), 2)}
        voters = Counter(pair for pair, _ in judged)
        pairs = offered(db, queue, thread.prompt.id, thread.responses, voters)
        for at, pair in enumerate(pair for pair in pairs if voters[pair] < dataset.overlap):
            turns.append((pairs[pair] if queue.round else at, thread.prompt.id, pair))
            _, asked = _system_apart(thread.prompt.messages)
            plain &= asked == user_turn(asked[0]["content"])
            spoken &= not any(thread.responses[response].calls for response in pair)
    for _, prompt_id, pair in sorted(turns):
        if (found := votes.thread(db, dataset.id, prompt_id)) and found.responses.keys() >= {*pair}:
            messages = without(found.prompt.messages, "reasoning_content")
            both = [found.responses[response].answer for response in pair]
            texts = sorted(answer.spelled for answer in both)
            # By a hash, so that the sides say nothing of the source, and every copy of the sheet agrees.
            both.sort(key=lambda answer: digest("side", messages, texts, answer.spelled))
            # A column imports as conversations only if every cell holds one.
            system, asked = _system_apart(messages)
            prompt = asked[0]["content"] if plain else asked
            a, b = (answer.text if spoken else _written(_blind(answer)) for answer in both)
            row = dict.fromkeys(KINDS["sheet"], "") | {"prompt": prompt, "a": a, "b": b, "split": "train"}
            yield row | {"system": system} if system else row


def _system_apart(prompt: Conversation) -> tuple[str, Conversation]:
    """In a sheet's cell, a system turn would hide the question. One that holds tools has to stay."""
    system, (first, *rest) = system_of(prompt), prompt
    movable = system.strip() and rest and rest[0]["role"] != "system" and "tools" not in first
    return (system, rest) if movable else ("", prompt)
