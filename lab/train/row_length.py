"""The default `max_length`: room for the longest row. It is measured before any weights are loaded."""

import math
from typing import Any

from lab.config.stages import RunConfig
from lab.data.snapshot import Snapshot
from lab.models.language import default_limit
from lab.models.render import Renderer
from lab.types import Example, Group, as_text, user_turn

_LEAST = 1024
_STEP = 256
# More than a chat template puts around one turn. Templating every row twice would be slow.
_TURN_TOKENS = 16


def choose(data: Snapshot, config: RunConfig, renderer: Renderer, context: int) -> int:
    def tokens(text: str) -> int:
        return len(renderer.text_ids(text))

    def length(row: Any) -> int:
        if isinstance(row, Group):
            prompt, answer = row.prompt, max(tokens(answer.text) for answer in row.answers)
        elif isinstance(row, Example):
            prompt, answer = row.prompt, tokens(row.answer.text)
        else:
            prompt, answer = row, rollout
        return tokens(as_text(prompt)) + _TURN_TOKENS * len(prompt) + answer

    rollout = getattr(config, "max_completion_length", None) or default_limit(renderer.chat, context)
    system = len(renderer.prompt_ids(user_turn("")))
    longest = system + max(map(length, [*data.train, *data.validation]))
    return min(context, max(_LEAST, _STEP * math.ceil(longest / _STEP)))
