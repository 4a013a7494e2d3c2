"""Pairs whose prompt is inside both texts. The prompt and an answer always rebuild the text exactly."""

import os.path
import re

from lab.data.rows import BadRow
from lab.types import Conversation, Message, user_turn

_OPENING = re.compile(r"\s*Human: ")
_TURN = re.compile(r"\n\n(Human|Assistant): ")
_ANSWER = "\n\nAssistant: "


def is_transcript(value: object) -> bool:
    return isinstance(value, str) and bool(_OPENING.match(value)) and _ANSWER.rstrip() in value


def turns(transcript: str) -> Conversation:
    parts = _TURN.split("\n\n" + transcript.lstrip())
    return [
        Message(role="user" if speaker == "Human" else "assistant", content=content)
        for speaker, content in zip(parts[1::2], parts[2::2], strict=True)
    ]


def split_transcripts(one: str, other: str) -> tuple[Conversation, str, str]:
    """Cut at the last assistant turn that both share the start of.

    Cutting each at its own last turn goes wrong when an answer itself says "Assistant:".
    """
    cut = _common_prefix(one, other).rfind(_ANSWER)
    if cut < 0 or not _OPENING.match(one[:cut]):
        raise BadRow("The two transcripts do not share a prompt. They must match up to the last answer.")
    first, second = one[cut + len(_ANSWER) :], other[cut + len(_ANSWER) :]
    if "\n\nHuman:" in first or "\n\nHuman:" in second:
        raise BadRow("The two transcripts go on after they differ. Only their last answers may differ.")
    return turns(one[:cut]), first, second


def split_texts(one: str, other: str) -> tuple[Conversation, str, str]:
    if not (cut := prompt_length(one, other)):
        raise BadRow("There is no prompt, and the two texts do not start alike. Add a prompt.")
    return user_turn(one[:cut]), one[cut:], other[cut:]


def prompt_length(one: str, other: str) -> int:
    """Up to the last whole word that both share, leaving something of each as its answer."""
    cut = len(_common_prefix(one.rstrip()[:-1], other.rstrip()[:-1]))
    while cut and not (_between_words(one, cut) and _between_words(other, cut)):
        cut -= 1
    return cut


def _common_prefix(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 (these are texts, not paths)


def _between_words(text: str, index: int) -> bool:
    """A space goes with the word after it, as in a tokenizer. Some scripts have no spaces."""
    before, after = text[index - 1], text[index]
    unspaced = (
        "\u2e80" <= before <= "\u9fff" or "\u0e00" <= before <= "\u0eff" or "\uff00" <= before <= "\uffef"
    )
    return not before.isspace() and (after.isspace() or unspaced)
