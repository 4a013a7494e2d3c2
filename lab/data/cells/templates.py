"""Text that is already in a chat template: ChatML, Llama 2 and 3, Mistral, Gemma, Phi or Zephyr."""

import re
from typing import Any

_START = re.compile(r"\s*(?:<s>|<bos>|<\|begin_of_text\|>)?\s*")
_ROLE = "(system|user|assistant|model)"
_HEADER = re.compile(
    rf"<\|im_start\|>{_ROLE}\n?|<\|start_header_id\|>{_ROLE}<\|end_header_id\|>\n{{0,2}}"
    rf"|<start_of_turn>{_ROLE}\n?|<\|{_ROLE}\|>\n?"
)
_END = r"<\|(?:im_end|eot_id|end|endoftext|end_of_text)\|>|<end_of_turn>"
_ENDS = re.compile(rf"(?:(?:{_END}|</s>|<s>|<eos>)\s*){{1,4}}\Z")
_MARKER = re.compile(rf"{_HEADER.pattern}|{_END}|\[/INST\]")


def has_markers(text: str) -> bool:
    return ("<|" in text or "_turn>" in text or "INST]" in text) and bool(_MARKER.search(text))


def unwrapped(text: str) -> Any:
    """The turns of a templated conversation, less an open last one; or an answer, less its end marker."""
    body = _START.sub("", text, count=1)
    if body.startswith("[INST]"):
        body = re.sub(
            r"^\[INST\] ?<<SYS>>\n?(.*?)\n?<</SYS>>\s*", r"<|system|>\1[INST]", body, flags=re.DOTALL
        )
        body = re.sub(r" ?\[/INST\] ?", "<|assistant|>", re.sub(r"\[INST\] ?", "<|user|>", body))
    if not _HEADER.match(body):
        return _ENDS.sub("", text)
    headers = list(_HEADER.finditer(body))
    ends = [*(header.start() for header in headers[1:]), len(body)]
    turns = [
        {"role": header[header.lastindex or 0], "content": _ENDS.sub("", body[header.end() : end])}
        for header, end in zip(headers, ends, strict=True)
    ]
    return turns if turns[-1]["content"].strip() else turns[:-1]
