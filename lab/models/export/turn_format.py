"""The text that a chat template puts between any two turns, learned by trying it on marked conversations.

Here a call counts as a turn of its own, with the role "call".
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from lab.errors import LabError
from lab.models.export.prompts import Prompts
from lab.types import Conversation, Message, Tool, ToolCall, with_tools

START = "start"
TOOLS_MARK = "\0"
"""Stands for the list of tools, in the text before a turn."""
_TOOLS: list[Tool] = [
    {"type": "function", "function": {"name": name, "description": name, "parameters": {"type": "object"}}}
    for name in ("one", "other")
]
_ARGUMENTS = '{"KEY": "VALUE"}'
_LONG = ("system", "user", "assistant", "user", "assistant", "user")
_LONG_WITH_CALLS = ("system", "user", "call", "tool", "assistant", "user", "call", "tool", "call", "tool")


@dataclass(frozen=True)
class ToolText:
    between_tools: str
    before_arguments: str
    quotes_results: bool
    """Llama's template writes a result as a JSON string."""


@dataclass(frozen=True)
class TurnFormat:
    leads: dict[tuple[str, str], str]
    """The text before a turn, by the role of the turn before it and its own."""
    endings: dict[str, str]
    """From the last turn, by its role, to where the answer begins."""
    tools: ToolText | None = None
    """For prompts that have tools."""

    @property
    def default_system(self) -> str:
        """The system prompt that a conversation gets if it has none."""
        plain, before, after = (
            self.leads[roles] for roles in ((START, "user"), (START, "system"), ("system", "user"))
        )
        found = plain.removeprefix(before).removesuffix(after)
        return found if before + found + after == plain else ""


def turn_format_of(prompts: Prompts, *, tools: bool = False) -> TurnFormat:
    """It raises if a long conversation is not simply its turns with this text between them."""
    trial = _Trial(prompts, _tool_text(prompts) if tools else None)
    leads, ending = trial.leads("user", "assistant", "user")
    leads = trial.leads("system", "user")[0] | leads
    endings = {"user": ending}
    # Ollama may cut a long conversation just before an answer. Where the template refuses to begin
    # with one, it follows an empty question.
    for role in (START, "system"):
        leads[role, "assistant"] = leads[role, "user"] + leads["user", "assistant"]
        with suppress(LabError):
            before = [] if role == START else [role]
            leads[role, "assistant"] = trial.leads(*before, "assistant", "user")[0][role, "assistant"]
    if tools:
        with_calls, endings["tool"] = trial.leads(*_LONG_WITH_CALLS)
        leads = with_calls | leads
        for rare in (
            ("assistant", "call", "tool"),
            ("call", "call", "tool", "tool"),
            ("call", "tool", "user"),
        ):
            with suppress(LabError):
                leads = trial.leads("user", *rare)[0] | leads
    long = _LONG_WITH_CALLS if tools else _LONG
    for roles in (long, long[1:]):
        if trial.between(*roles) != [*map(leads.get, pairwise([START, *roles])), endings[roles[-1]]]:
            raise LabError("Ollama's templates cannot give this model's prompts after the first turn.")
    return TurnFormat(leads, endings, trial.tools)


@dataclass(frozen=True)
class _Trial:
    prompts: Prompts
    tools: ToolText | None

    def leads(self, *roles: str) -> tuple[dict[tuple[str, str], str], str]:
        *leads, ending = self.between(*roles)
        return dict(zip(pairwise([START, *roles]), leads, strict=True)), ending

    def between(self, *roles: str) -> list[str]:
        """The text before each turn, and after the last."""
        rest, pieces = self.prompts.text(with_tools(_marked(*roles), _TOOLS if self.tools else [])), []
        if self.tools:
            rest = rest.replace(self.tools.between_tools.join(_spelled_tools(rest)), TOOLS_MARK)
        for index, role in enumerate(roles):
            piece, found, rest = rest.partition(self._written(role, _mark(index)))
            if not found:
                raise LabError(f"The chat template leaves out a turn by the {role}.")
            pieces.append(piece)
        return [*pieces, rest]

    def _written(self, role: str, mark: str) -> str:
        if self.tools and role == "call":
            return mark + self.tools.before_arguments + _ARGUMENTS
        return json.dumps(mark) if self.tools and self.tools.quotes_results and role == "tool" else mark


def _tool_text(prompts: Prompts) -> ToolText:
    text = prompts.text(with_tools(_marked("user", "call", "tool"), _TOOLS))
    first, second = _spelled_tools(text)
    before_arguments, found, _ = text.partition(_mark(1))[2].partition(_ARGUMENTS)
    if not found:
        raise LabError("Ollama's templates cannot write this model's calls, whose arguments are not JSON.")
    between_tools = text.partition(first)[2].partition(second)[0]
    return ToolText(between_tools, before_arguments, json.dumps(_mark(2)) in text)


def _spelled_tools(text: str) -> list[str]:
    for indent, separators in ((None, None), (4, None), (None, (",", ":"))):
        spelled = [json.dumps(tool, indent=indent, separators=separators) for tool in _TOOLS]
        if all(one in text for one in spelled):
            return spelled
    raise LabError("Ollama's templates cannot list this model's tools, which it does not read as JSON.")


def _mark(index: int) -> str:
    return f"TURN{index}MARK"


def _marked(*roles: str) -> Conversation:
    turns: Conversation = []
    for index, role in enumerate(roles):
        if role != "call":
            turns.append(Message(role=role, content=_mark(index)))
            continue
        if turns[-1]["role"] != "assistant":
            turns.append(Message(role="assistant", content=""))
        turns[-1].setdefault("tool_calls", []).append(ToolCall(_mark(index), _ARGUMENTS).to_dict())
    return turns
