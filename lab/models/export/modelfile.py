"""Ollama's Modelfile.

Ollama runs Go templates and not Jinja. So a Go template is written that puts the same text between any two
turns as the chat template does. Ollama writes JSON in its own way: with no spaces, and in its own order.
"""

import json

from lab.config.sampling import Sampling
from lab.errors import LabError
from lab.inference.turns import END_THINK, THINK
from lab.models.export import ollama
from lab.models.export.prompts import Prompts
from lab.models.export.turn_format import START, TOOLS_MARK, TurnFormat, turn_format_of
from lab.types import Answer, ToolCall

# What Ollama itself puts between two messages of one role.
_JOIN = "\n\n"


def modelfile(weights: str, prompts: Prompts, sampling: Sampling, context: int) -> tuple[str, list[str]]:
    """Its text, and what it lacks. It raises if it would give other prompts than the lab's.

    `weights` is "." for the folder itself, or a GGUF file, which has Ollama add any BOS token.
    """
    bos = "" if weights == "." else prompts.bos
    lines, lacks = [f"FROM {weights}", ""], []
    if prompts.chat:
        turn_format = turn_format_of(prompts)
        template, system = _go_template(turn_format, bos), turn_format.default_system
        if prompts.takes_tools:
            try:
                template = _with_tools(template, prompts, bos, system)
            except LabError as error:
                lacks.append(f"The Modelfile has no tools. {error}")
        if prompts.reasoning:
            template = (
                _hint(f"{{{{ range .Messages }}}}{THINK}{{{{ .Thinking }}}}{END_THINK}{{{{ end }}}}")
                + template
            )
        lines += [f'TEMPLATE """{template}"""', ""]
        # Without this line the template still supplies the text, so one that cannot be quoted is left out.
        if system and ollama.can_quote(system):
            lines += [f'SYSTEM """{system}"""', ""]
    else:
        opening = prompts.bos.removeprefix(bos)
        lines += [f'TEMPLATE """{_go_text(opening) if opening else ""}{{{{ .Prompt }}}}"""', ""]
    stops = filter(None, prompts.tokenizer.convert_ids_to_tokens(prompts.stops))
    lines += [f'PARAMETER stop "{stop}"' for stop in stops if stop.isprintable() and '"' not in stop]
    # Ollama cuts a prompt that is longer than its context, and its default may be 2,048.
    return "\n".join([*lines, f"PARAMETER num_ctx {context}", *ollama.parameters(sampling), ""]), lacks


def _with_tools(plain: str, prompts: Prompts, bos: str, default_system: str) -> str:
    assert prompts.format
    turn_format = turn_format_of(prompts, tools=True)
    call = prompts.format.answer_text([], Answer("", calls=(ToolCall("NAME", "{}"),)), False)
    opening = call.partition("NAME")[0].partition("{")[0].strip()
    hint = _hint(f"{{{{ if .ToolCalls }}}}{opening}{{{{ end }}}}")
    tools = _go_template(turn_format, bos, default_system)
    return "\n".join([hint + "{{- if .Tools }}", tools, "{{- else }}", plain, "{{- end }}"])


def _hint(source: str) -> str:
    """Ollama finds the tags around a call or a thought by reading the template. It never runs this part."""
    return f"{{{{- if false }}}}{source}{{{{ end }}}}\n"


def _go_template(turn_format: TurnFormat, bos: str, default_system: str = "") -> str:
    """A system prompt that is only the default counts as none, since that may change where the tools go."""
    tools = turn_format.tools

    def lead(before: str, role: str) -> str:
        text = turn_format.leads[before, role]
        first, *rest = map(_go_text, (text.removeprefix(bos) if before == START else text).split(TOOLS_MARK))
        between = _go_text(tools.between_tools if tools else "")
        listed = (
            "{{ range $n, $tool := $.Tools }}{{ if $n }}" + between + "{{ end }}{{ json $tool }}{{ end }}"
        )
        return listed.join([first, *rest])

    def leads_to(*roles: str) -> list[str]:
        pairs = [pair for pair in turn_format.leads if pair[1] in roles]
        branches = (
            f'  {{{{- {"else if" if index else "if"} and (eq $last "{before}") (eq $role "{role}") }}}}'
            + lead(before, role)
            for index, (before, role) in enumerate(pairs)
        )
        return [*branches, "  {{- else }}" + _go_text(_JOIN) + "{{ end }}"]

    content = "{{- .Content }}"
    if tools and tools.quotes_results:
        content = '{{- if eq $role "tool" }}{{ json .Content }}{{ else }}{{ .Content }}{{ end }}'
    turn = [*leads_to("user", "assistant", "tool"), f"  {content}{{{{ $last = $role }}}}"]
    if tools:
        has_text = (
            "or .Content (not .ToolCalls)" if ("assistant", "call") in turn_format.leads else "not .ToolCalls"
        )
        call = "{{- .Function.Name }}" + _go_text(tools.before_arguments) + "{{ json .Function.Arguments }}"
        turn = [
            f"  {{{{- if {has_text} }}}}",
            *turn,
            '  {{- end }}{{ range .ToolCalls }}{{ $role = "call" }}',
            *leads_to("call"),
            f"  {call}{{{{ $last = $role }}}}{{{{ end }}}}",
        ]
    has_system = f"and .System (ne .System {_go_string(default_system)})" if default_system else ".System"
    ending = '{{- if ne $last "assistant" }}' + _go_text(turn_format.endings["user"]) + "{{ end }}"
    if tools:
        ending = (
            '{{- if eq $last "tool" }}'
            + _go_text(turn_format.endings["tool"])
            + "{{ else }}"
            + ending
            + "{{ end }}"
        )
    return "\n".join(
        [
            f'{{{{- $last := "{START}" }}}}',
            f"{{{{- if {has_system} }}}}"
            + lead(START, "system")
            + '{{ .System }}{{ $last = "system" }}{{ end }}',
            '{{- range .Messages }}{{ if ne .Role "system" }}{{ $role := .Role }}',
            *turn,
            "{{- end }}{{ end }}",
            ending,
        ]
    )


def _go_text(text: str) -> str:
    """An action that prints the text."""
    return "{{ " + _go_string(text) + " }}"


def _go_string(text: str) -> str:
    """The Modelfile's parser would drop a character that does not print."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
