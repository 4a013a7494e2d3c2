"""What the lab adds to a tokenizer's chat template, or gives to a tokenizer that has none."""

import json
import re
from collections.abc import Collection
from datetime import date
from typing import Any

from jinja2 import TemplateError

from lab.types import Message, user_turn

# It adds no token to the vocabulary, so an adapter alone can learn it.
_PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{{ eos_token + '\\n' if message['role'] == 'assistant' else '\\n' }}"
    "{% endfor %}"
    "{{ 'Assistant:\\n' if add_generation_prompt else '' }}"
)
_SYSTEM_INTO_FIRST_TURN = (
    "{% set joined = messages[0]['content'] + '\\n\\n' + messages[1]['content'] %}"
    "{% set messages = [dict(messages[1], content=joined)] + messages[2:] %}"
)
# Some templates write today's date, which would give a run other tokens each day. This shadows their
# function, since transformers 5 lets no callable into a template.
_FIXED_DATE = (
    "{% macro strftime_now(pattern) %}{{ pattern"
    + "".join(f" | replace('%{code}', '{date(2026, 1, 1).strftime('%' + code)}')" for code in "aAbBdHmMSyY")
    + " }}{% endmacro %}"
)
# It rewrites tools, calls and results as ordinary turns, for the model's own template to render. The tags
# are those of Hermes and Qwen, which every runtime can parse.
_TOOLS_AS_TEXT = r"""
{%- set rewritten = namespace(turns=[], text='') %}
{%- if tools %}
  {%- set rewritten.text = 'You can call these tools:' %}
  {%- for tool in tools %}
    {%- set rewritten.text = rewritten.text + '\n' + tool | tojson(separators=[',', ':']) %}
  {%- endfor %}
  {%- set rewritten.text = rewritten.text + '\n\n' %}
{%- endif %}
{%- for turn in messages %}
  {%- if turn['role'] == 'tool' %}
    {%- set rewritten.text = rewritten.text + '<tool_response>\n' + turn['content'] + '\n</tool_response>' %}
  {%- else %}
    {%- set rewritten.text = rewritten.text + (turn['content'] or '') %}
  {%- endif %}
  {%- for call in turn['tool_calls'] or [] %}
    {%- set rewritten.text = rewritten.text + ('\n' if rewritten.text else '')
      + '<tool_call>\n{"name": "' + call['function']['name'] + '", "arguments": '
      + call['function']['arguments'] | tojson + '}\n</tool_call>' %}
  {%- endfor %}
  {%- if turn['role'] == 'tool' and not loop.last and messages[loop.index]['role'] == 'tool' %}
    {%- set rewritten.text = rewritten.text + '\n' %}
  {%- else %}
    {%- set role = 'user' if turn['role'] == 'tool' else turn['role'] %}
    {%- set rewritten.turns = rewritten.turns + [{'role': role, 'content': rewritten.text}] %}
    {%- set rewritten.text = '' %}
  {%- endif %}
{%- endfor %}
{%- set messages = rewritten.turns %}{% set tools = none %}""".lstrip()
_ZERO_WIDTH_SPACE = "\u200b"


def template_options(tokenizer: Any, reasoning: bool = False) -> dict[str, Any]:
    """For `apply_chat_template`, with always the same date."""
    return {"enable_thinking": reasoning, "chat_template": _FIXED_DATE + tokenizer.get_chat_template()}


def give_template(tokenizer: Any) -> None:
    """Give a base model's tokenizer the lab's chat template."""
    adds_bos = tokenizer.bos_token_id is not None and tokenizer.encode("a")[0] == tokenizer.bos_token_id
    tokenizer.chat_template = ("{{ bos_token }}" if adds_bos else "") + _PLAIN_TEMPLATE


def add_tools(tokenizer: Any) -> None:
    """Give a chat template a place for tools. It adds no token, and changes no prompt that has no tools."""
    tokenizer.chat_template = _TOOLS_AS_TEXT + tokenizer.get_chat_template()


def add_system_turn(tokenizer: Any, system: str, control_tokens: Collection[str]) -> None:
    """Make it the chat template's default. A conversation's own system turn still wins."""
    # Other runtimes tokenize the template's output whole, so only a real character keeps this as text.
    system = broken(system, control_tokens, _ZERO_WIDTH_SPACE)
    turn = json.dumps(Message(role="system", content=system), ensure_ascii=False)
    prelude = (
        f"{{% if messages[0]['role'] != 'system' %}}{{% set messages = [{turn}] + messages %}}{{% endif %}}"
    )
    if not takes_system_turn(tokenizer):
        prelude += _SYSTEM_INTO_FIRST_TURN
    tokenizer.chat_template = prelude + tokenizer.get_chat_template()


def broken(text: str, tokens: Collection[str], mark: str) -> str:
    """With `mark` after the first character of each of these tokens that it spells."""
    spelled = "|".join(re.escape(token) for token in tokens if token in text)
    return re.sub(f"(?={spelled}).", rf"\g<0>{mark}", text, flags=re.DOTALL) if spelled else text


def takes_system_turn(tokenizer: Any) -> bool:
    """Gemma 2's template does not, and its makers advise putting the text before the first user turn."""
    try:
        turns = [Message(role="system", content="PLACEHOLDER"), *user_turn("Hello")]
        return "PLACEHOLDER" in tokenizer.apply_chat_template(turns, tokenize=False)
    except TemplateError:
        return False
