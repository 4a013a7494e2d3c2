"""Which prompts of a conversation with tools hold which, and so which turns SFT learns.

SFT learns every assistant turn of an example. But such a conversation has a prompt at each turn, so an
earlier turn may be an example of its own, or a logged answer that nobody has approved.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from lab.tools import uses_tools
from lab.types import Answer, Conversation, Example, Message, Prompt, digest


class Conversations:
    def __init__(self, prompts: Iterable[tuple[Conversation, Sequence[Example]]]) -> None:
        """Give it every prompt, each with its examples, if it has any."""
        self._prompts: set[str] = set()
        self._examples: set[str] = set()
        self._inside_examples: set[str] = set()
        for prompt, examples in prompts:
            keys = _keys(prompt)
            self._prompts.add(keys[-1])
            self._examples.update(_after(keys[-1], example.answer.message) for example in examples)
            if examples and uses_tools(prompt):
                self._inside_examples.update(keys[at + 1] for at in _learned_turns(prompt))

    def to_learn(self, examples: Iterable[Example]) -> Iterator[Example]:
        """Those that no longer one holds, with weight 0 on each earlier answer that is not an example."""
        for example in examples:
            prompt, keys = list(example.prompt), _keys(example.prompt)
            if _after(keys[-1], example.answer.message) in self._inside_examples:
                continue
            for at in _learned_turns(prompt) if uses_tools(prompt) else ():
                if keys[at] in self._prompts and keys[at + 1] not in self._examples:
                    prompt[at] = {**prompt[at], "weight": 0}
            yield Example(prompt, example.answer, example.good)


def holding(prompts: Iterable[Prompt], starts: Iterable[Conversation]) -> set[int]:
    """The ids of the prompts with tools that begin with the turns of one of `starts`."""
    keys = {_keys(start)[-1] for start in starts}
    return {
        one.id for one in prompts if uses_tools(one.messages) and not keys.isdisjoint(_keys(one.messages))
    }


def _learned_turns(prompt: Conversation) -> list[int]:
    return [at for at, turn in enumerate(prompt) if turn["role"] == "assistant" and "weight" not in turn]


def _keys(conversation: Conversation) -> list[str]:
    """A hash of its first 0, 1, 2, … turns, whatever their ids, weights and reasoning."""
    return list(accumulate(conversation, _after, initial=""))


def _after(key: str, turn: Message) -> str:
    return digest(key, turn["role"], turn.get("tools"), Answer.of(turn).key)
