"""The built-in scorer `grounded`: an answer invents no number, email address or link."""

import re

from lab.scoring.wording import fold, without_list_numbers
from lab.types import Conversation, with_system

_HOST = r"[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63}){0,8}"
_PATH = r"[!#-&*-;=?-Z_a-z~]*"
# A name with no scheme is a link only under a common domain, so that "Node.js" and "notes.txt" are not.
_DOMAINS = "com|org|net|edu|gov|info|io|ai|app|dev|co|eu|uk|de|fr|es|nl|example"
ADDRESS = re.compile(
    rf"(?<![a-z0-9.+_-])(?:[a-z0-9.+_-]{{1,64}}@{_HOST}\.[a-z]{{2,}}"
    rf"|(?:https?://|www\.){_PATH}|{_HOST}\.(?:{_DOMAINS})(?![a-z0-9])(?:/{_PATH})?)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_THOUSANDS = re.compile(r"[.,](?=\d{3}(?!\d))")


def grounded(messages: list[Conversation], completions: list[str], system: str = "") -> list[float]:
    """1 if every number, address and link in the answer is in its prompt, and otherwise 0.

    `system` is the dataset's system prompt, which a stored prompt does not hold.
    """
    return [
        float(_claims(without_list_numbers(answer)) <= _known(with_system(prompt, system)))
        for prompt, answer in zip(messages, completions, strict=True)
    ]


def _known(prompt: Conversation) -> set[str]:
    """With the parts that an answer may quote alone: an address's site, and the numbers in a date."""
    text = "\n".join(turn["content"] for turn in prompt)
    claims = _claims(text)
    sites = {claim.partition("/")[0].rpartition("@")[2] for claim in claims}
    dates = re.findall(r"(?<!\d)(\d{1,2})\.(\d{1,2})\.(\d{2,4})", text)
    return claims | sites | {_number(part) for date in dates for part in date}


def _claims(text: str) -> set[str]:
    text = fold(text)
    addresses = (re.sub(r"\A(https?://)?(www\.)?", "", found) for found in ADDRESS.findall(text))
    numbers = _NUMBER.findall(ADDRESS.sub(" ", text))
    return {address.rstrip(".,;:!?*_/").lstrip("_") for address in addresses} | set(map(_number, numbers))


def _number(written: str) -> str:
    """The same for 1,200.50, 1.200,5 and 1200.5."""
    whole, _, fraction = _THOUSANDS.sub("", written).replace(",", ".").partition(".")
    return f"{whole.lstrip('0') or '0'}.{fraction.rstrip('0')}"
