"""Ollama's Modelfile.

Ollama runs Go templates and not Jinja. So the chat template is tried on marked conversations, to learn the
text that it puts between any two turns, and a Go template is written that puts the same text there.
"""

import json
from contextlib import suppress
from dataclasses import dataclass

from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.models.export.prompts import Prompts
from lab.types import Conversation, Message

_START = "start"
# What Ollama itself puts between two messages of one role.
_JOIN = "\n\n"


@dataclass(frozen=True)
class TurnFormat:
    leads: dict[tuple[str, str], str]
    """The text before a turn, by the role of the turn before it and its own."""
    ending: str
    """From the last user turn to where the answer begins."""

    @property
    def default_system(self) -> str:
        """The system prompt that a conversation gets if it has none."""
        plain, before, after = (
            self.leads[roles] for roles in ((_START, "user"), (_START, "system"), ("system", "user"))
        )
        found = plain.removeprefix(before).removesuffix(after)
        return found if before + found + after == plain else ""

    def text(self, prompt: Conversation) -> str:
        """As the Go template gives it."""
        before = [_START, *(turn["role"] for turn in prompt)]
        turns = (
            self.leads[role, turn["role"]] + turn["content"]
            for role, turn in zip(before, prompt, strict=False)
        )
        return "".join(turns) + self.ending


def turn_format_of(prompts: Prompts) -> TurnFormat:
    opening, to_answer, to_question, ending = _between_turns(prompts, "user", "assistant", "user")
    to_system, from_system, _ = _between_turns(prompts, "system", "user")
    leads = {
        (_START, "system"): to_system,
        (_START, "user"): opening,
        ("system", "user"): from_system,
        ("user", "assistant"): to_answer,
        ("assistant", "user"): to_question,
    }
    # Ollama may cut a long conversation just before an answer. Where the template refuses to begin
    # with one, it follows an empty question.
    for before in ([], ["system"]):
        role = before[0] if before else _START
        leads[role, "assistant"] = leads[role, "user"] + to_answer
        with suppress(LabError):
            leads[role, "assistant"] = _between_turns(prompts, *before, "assistant", "user")[len(before)]
    return TurnFormat(leads, ending)


def follows_template(prompts: Prompts) -> bool:
    """Whether the Go template gives the lab's text for a long conversation too."""
    long = _marked("system", "user", "assistant", "user", "assistant", "user")
    return not prompts.chat or all(
        turn_format_of(prompts).text(t) == prompts.text(t) for t in (long, long[1:])
    )


def modelfile(weights: str, prompts: Prompts, sampling: Sampling, context: int) -> str:
    """`weights` is "." for the folder itself, or a GGUF file, which has Ollama add any BOS token."""
    bos = "" if weights == "." else prompts.bos
    lines = [f"FROM {weights}", ""]
    if prompts.chat:
        turn_format = turn_format_of(prompts)
        lines += [f'TEMPLATE """{_go_template(turn_format, bos)}"""', ""]
        # Without this line the template still supplies the text, so one that cannot be quoted is left out.
        if (system := turn_format.default_system) and _can_quote(system):
            lines += [f'SYSTEM """{system}"""', ""]
    else:
        opening = prompts.bos.removeprefix(bos)
        lines += [f'TEMPLATE """{_go_text(opening) if opening else ""}{{{{ .Prompt }}}}"""', ""]
    stops = filter(None, prompts.tokenizer.convert_ids_to_tokens(prompts.stops))
    lines += [f'PARAMETER stop "{stop}"' for stop in stops if stop.isprintable() and '"' not in stop]
    settings = {
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "num_ctx": context,  # Ollama cuts a prompt that is longer, and its default may be 2,048.
        "num_predict": sampling.max_new_tokens,
        # The lab uses none of these three, and Ollama has defaults of its own.
        "top_k": 0,
        "min_p": 0,
        "repeat_penalty": 1,
    }
    return "\n".join([*lines, *(f"PARAMETER {name} {value}" for name, value in settings.items()), ""])


def _go_template(turn_format: TurnFormat, bos: str) -> str:
    def lead(before: str, role: str) -> str:
        text = turn_format.leads[before, role]
        return _go_text(text.removeprefix(bos) if before == _START else text)

    turns = [roles for roles in turn_format.leads if roles[1] != "system"]
    return "\n".join(
        [
            f'{{{{- $last := "{_START}" }}}}',
            "{{- if .System }}" + lead(_START, "system") + '{{ .System }}{{ $last = "system" }}{{ end }}',
            '{{- range .Messages }}{{ if ne .Role "system" }}',
            *(
                f'  {{{{- {"else if" if index else "if"} and (eq $last "{before}") (eq .Role "{role}") }}}}'
                + lead(before, role)
                for index, (before, role) in enumerate(turns)
            ),
            "  {{- else }}" + _go_text(_JOIN) + "{{ end }}",
            "  {{- .Content }}{{ $last = .Role }}",
            "{{- end }}{{ end }}",
            '{{- if ne $last "assistant" }}' + _go_text(turn_format.ending) + "{{ end }}",
        ]
    )


def _go_text(text: str) -> str:
    """An action that prints the text. The Modelfile's parser would drop a character that does not print."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "{{ " + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted) + " }}"


def _can_quote(text: str) -> bool:
    """The Modelfile has no escapes."""
    return '"""' not in text and all(c.isprintable() or c in "\n\t" for c in text)


def _marked(*roles: str) -> Conversation:
    return [Message(role=role, content=f"TURN{index}MARK") for index, role in enumerate(roles)]


def _between_turns(prompts: Prompts, *roles: str) -> list[str]:
    """The text before each turn, and after the last."""
    turns, pieces = _marked(*roles), []
    rest = prompts.text(turns)
    for turn in turns:
        piece, found, rest = rest.partition(turn["content"])
        if not found:
            raise LabError(f"The chat template leaves out a turn by the {turn['role']}.")
        pieces.append(piece)
    return [*pieces, rest]
