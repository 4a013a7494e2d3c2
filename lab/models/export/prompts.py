"""The lab's prompts, in the forms from which other runtimes can build the same ones."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from transformers import GenerationConfig

from lab.models import loading
from lab.models.render import Renderer, set_system_prompt
from lab.models.templates import template_options
from lab.runs.identity import split_share
from lab.types import Conversation, as_text, tools_of, user_turn

# A system prompt is in the template as JSON, which writes a control character as \u000b. llama.cpp's Jinja
# knows no such escape, and takes the character itself.
_ESCAPE = re.compile(r"\\\\|\\u(00[01][0-9a-f])")


class Prompts(Renderer):
    @classmethod
    def of(cls, model: Path, system: str = "", reasoning: bool = False) -> Self:
        """With `system` in place of the template's own default."""
        tokenizer = loading.load_tokenizer(str(model))
        set_system_prompt(tokenizer, system)
        stops = GenerationConfig.from_pretrained(split_share(str(model))[0]).eos_token_id
        prompts = cls(tokenizer, stops, reasoning=reasoning)
        if prompts.takes_tools:  # For `tokenizer.parse_response`.
            tokenizer.response_template = prompts.reader.template
        return prompts

    def text(self, prompt: Conversation) -> str:
        """All that the model reads, with its special tokens spelled out."""
        return ("" if self.chat else self.bos) + self._prompt_text(prompt)

    def longest(self, prompts: Iterable[Conversation]) -> int:
        """Roughly, in tokens, with the system prompt."""
        own = max(
            (len(self.text_ids(as_text(prompt) + json.dumps(tools_of(prompt) or ""))) for prompt in prompts),
            default=0,
        )
        return len(self.prompt_ids(user_turn(""))) + own

    @property
    def bos(self) -> str:
        """The BOS token, if the tokenizer adds it to any text and the lab's prompts begin with it."""
        starts = {self.tokenizer.encode("a")[0], self.prompt_ids(user_turn("a"))[0]}
        return self.tokenizer.bos_token if starts == {self.tokenizer.bos_token_id} else ""

    @property
    def stops(self) -> list[int]:
        """The end-of-turn token first."""
        return sorted(self.stop_ids, key=lambda stop: (stop != self.end_id, stop))

    def default_template(self) -> str | None:
        """The chat template, with the lab's options as the defaults. A caller can still switch reasoning."""
        return self._template(f"{{% if enable_thinking is not defined %}}{self._set_reasoning}{{% endif %}}")

    def fixed_template(self) -> str | None:
        """The chat template that gives the lab's prompts whatever it is passed.

        llama-server turns reasoning on for any template that can reason.
        """
        return self._template(self._set_reasoning)

    @property
    def _set_reasoning(self) -> str:
        return f"{{% set enable_thinking = {json.dumps(self.reasoning)} %}}"

    def _template(self, set_reasoning: str) -> str | None:
        if not self.format:
            return None
        own = self.tokenizer.get_chat_template()
        # The lab's fixed date is a block, after which Jinja drops a newline that begins the template.
        differs = "strftime_now" in own or own[0].isspace()
        template = template_options(self.tokenizer)["chat_template"] if differs else own
        if "date_string" in template:  # llama-server passes today's, and Ollama from 0.30 renders through it.
            template = "{% set date_string = never_defined %}" + template
        if header := self.format.header:
            template = template.removesuffix("\n")  # Jinja drops a last newline only while it is last.
            unless = "enable_thinking" if self.format.header_with_tools else "(enable_thinking or tools)"
            template += "{% if add_generation_prompt and not " + unless + " %}"
            template += "{{ " + repr(header) + " }}{% endif %}"
        if "enable_thinking" in template:
            template = set_reasoning + template
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], template)
