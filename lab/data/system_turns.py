"""The system prompt that logged rows repeat, as against the context that is each row's own."""

from collections import Counter
from collections.abc import Iterable
from itertools import count

from lab.types import Conversation


def system_of(prompt: Conversation) -> str:
    return prompt[0]["content"] if prompt[0]["role"] == "system" else ""


def shared_opening(prompts: Iterable[Conversation]) -> str:
    """The lines with which the system turns of more than half of the prompts begin."""
    turns = Counter(tuple(system_of(prompt).split("\n")) for prompt in prompts)
    total, shared = turns.total(), []
    for place in count():
        lines: Counter[str] = Counter()
        for turn, times in turns.items():
            lines.update(dict.fromkeys(turn[place : place + 1], times))
        line = next((line for line, times in lines.items() if times * 2 > total), None)
        if line is None:
            break
        shared.append(line)
        turns = Counter({turn: times for turn, times in turns.items() if turn[place : place + 1] == (line,)})
    return "\n".join(shared).strip()
