"""The verdict in a judge's reply. Only the forms that were asked for are read, and never its reasons."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

TIE = "TIE"
# A judge that is given guidelines in another language translates the label.
_LABEL = "verdict|urteil|veredicto|veredito|verdetto|oordeel|вердикт|结论|判定"
_FORMS = [
    r"\A{option}(?: ?/ ?9| ?[分点])?[.。]?\Z",
    rf"(?:{_LABEL}) ?[:：]\s*(?:answer )?{{option}}(?: *$|[.。!](?!\w)| [-–—] |,? because\b)",
    r"\[\[{option}\]\]\.?\Z",  # MT-Bench's, which a rubric may ask for.
]


def response_format(options: Sequence[str], *, with_reason: bool) -> dict[str, Any]:
    """For a server with structured output. The reason comes first, so that the verdict can follow from it."""
    fields: dict[str, Any] = {"reason": {"type": "string"}} if with_reason else {}
    fields["verdict"] = {"type": "string", "enum": list(options)}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}


def read(reply: str, options: Sequence[str]) -> tuple[str | None, str]:
    """One of the options, TIE or None; and the reply in words. Two verdicts that differ are none."""
    known = {option.upper(): option for option in ([*options, TIE] if len(options) == 2 else options)}
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        fields = json.loads(reply.strip().removeprefix("```json").strip("`"))
        verdict = str(fields["verdict"]).upper()
        return known.get(verdict), f"{fields.get('reason', '')} Verdict: {verdict}"
    text, option = re.sub(r"[*_`#\"\r]", "", reply).strip(), f"({'|'.join(known)})"
    found = {
        known.get(verdict.upper())
        for form in _FORMS
        for verdict in re.findall(form.format(option=option), text, re.IGNORECASE | re.MULTILINE)
    }
    return found.pop() if len(found) == 1 else None, reply
