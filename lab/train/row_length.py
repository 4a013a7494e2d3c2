"""The default `max_length`: room for the longest row. It is measured before any weights are loaded."""

import json
import math
from typing import Any

from lab.config.stages import RunConfig
from lab.data.snapshot import Snapshot
from lab.models.language import default_limit
from lab.models.render import Renderer
from lab.types import Answer, Example, Group, as_text, tools_of, user_turn

_LEAST = 1024
_STEP = 256
# More than a chat template puts around one turn. Templating every row twice would be slow.
_TURN_TOKENS = 16
_TOOLS_TOKENS = 128
"""More than a chat template takes to explain its tools."""


def choose(data: Snapshot, config: RunConfig, renderer: Renderer, context: int) -> int:
    def tokens(text: str) -> int:
        return len(renderer.text_ids(text))

    def answer_tokens(answer: Answer) -> int:
        thought = tokens(answer.reasoning) if answer.reasoning and renderer.reasoning else 0
        return tokens(answer.spelled) + _TURN_TOKENS * len(answer.calls) + thought

    def length(row: Any) -> int:
        if isinstance(row, Group):
            prompt, answer = row.prompt, max(map(answer_tokens, row.answers))
        elif isinstance(row, Example):
            prompt, answer = row.prompt, answer_tokens(row.answer)
        else:
            prompt, answer = row, rollout
        total = tokens(as_text(prompt)) + _TURN_TOKENS * len(prompt) + answer
        if renderer.reasoning:
            total += tokens("".join(turn.get("reasoning_content", "") for turn in prompt))
        if tools := tools_of(prompt):  # Llama's template indents them, which is the longest form.
            total += _TOOLS_TOKENS + tokens(json.dumps(tools, indent=4, ensure_ascii=False))
        return total

    rollout = getattr(config, "max_completion_length", None) or default_limit(
        renderer.chat, context, renderer.reasoning
    )
    system = len(renderer.prompt_ids(user_turn("")))
    longest = system + max(map(length, [*data.train, *data.validation]))
    return min(context, max(_LEAST, _STEP * math.ceil(longest / _STEP)))
