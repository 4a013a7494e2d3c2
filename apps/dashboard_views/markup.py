"""The dashboard's HTML. Every string is escaped unless `tag` made it, so data is always shown as text.

Streamlit's own headings, captions and alerts read Markdown, so they are never given a name or a prompt.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal, TypeVar
from urllib.parse import urlencode

import streamlit as st
from markupsafe import Markup, escape

import turns
from lab.analysis.verdicts.matchup import span
from lab.types import Answer, Conversation, Estimate

Tone = Literal["good", "bad", "warn", "busy", "plain"]
Content = str | None
T = TypeVar("T")


def tag(kind: str, *children: Content, **attributes: str | None) -> Markup:
    """An element. `kind` is its name and classes as in CSS ("p.muted"); a child of None is left out."""
    name, *classes = kind.split(".")
    attributes = {"class": " ".join(classes) or None, **attributes}
    pairs = [(key.replace("_", "-"), value) for key, value in attributes.items() if value is not None]
    opening = Markup().join(Markup(' {}="{}"').format(*pair) for pair in pairs)
    inside = Markup().join(child for child in children if child is not None)
    return Markup("<{0}{1}>{2}</{0}>").format(name or "div", opening, inside)


def show(*parts: Content) -> None:
    # st.html dedents its text, which would change an answer's indentation.
    st.html(str(tag(".lab", *parts)).replace("\r", "&#13;").replace("\n", "&#10;"))


def show_pages(items: Sequence[T], size: int, draw: Callable[[Sequence[T]], Content], key: str) -> None:
    """A long list, `size` items at a time."""
    container, pages = st.container(), -(-len(items) // size)
    first = (st.pagination(pages, key=f"{key}-{pages}") - 1) * size if pages > 1 else 0
    with container:
        show(draw(items[first : first + size]))


def heading(title: str, subtitle: Content = None) -> Markup:
    return tag("header", tag("h1", title), tag("p.muted", subtitle) if subtitle else None)


def section(title: str, note: Content = None) -> Markup:
    return tag(".section", tag("h2", title), tag("p.muted", note) if note else None)


def address_of(page: str, **query: str | Sequence[str]) -> str:
    return f"./{page}?{urlencode(query, doseq=True)}".removesuffix("?")


def link(text: str, page: str, *, button: bool = False, **query: str | Sequence[str]) -> Markup:
    """A link to another page of the dashboard."""
    return tag("a.inner.button" if button else "a.inner", text, href=address_of(page, **query))


def joined(parts: Iterable[Content], separator: str = " · ") -> Markup:
    return escape(separator).join(part for part in parts if part)


def with_code(sentence: str) -> Markup:
    """One of the lab's own sentences, with the commands that it puts in backticks set as code."""
    return joined((tag("code", part) if n % 2 else part for n, part in enumerate(sentence.split("`"))), "")


def dot(colour: str) -> Markup:
    return tag("span.dot", style=f"background: {colour}")


def pill(text: str, tone: Tone = "plain") -> Markup:
    return tag(f"span.pill.{tone}", text)


def bar(share: float, colour: str = "var(--accent)") -> Markup:
    percent = f"{100 * min(max(share, 0), 1):.0f}"
    fill = tag("", style=f"width: {percent}%; background: {colour}")
    return tag(".bar", fill, role="progressbar", aria_valuenow=percent)


def interval(estimate: Estimate, colour: str | None = None, ends: tuple[float, float] = (0, 1)) -> Markup:
    """A figure and its interval on a line between `ends`, with a tick halfway."""
    value, low, high = (
        100 * min(max((point - ends[0]) / (ends[1] - ends[0]), 0), 1)
        for point in (estimate.value, estimate.low, estimate.high)
    )
    band = tag(".band", style=f"left: {low:.1f}%; width: {high - low:.1f}%")
    return tag(
        ".interval",
        band,
        tag(".point", style=f"left: {value:.1f}%"),
        style=f"color: {colour or 'var(--accent)'}",
    )


def explained(text: str, help: str) -> Markup:
    return tag("span.explained", text, data_help=help, tabindex="0")


def callout(tone: Tone, title: Content, *lines: Content) -> Markup:
    paragraphs = (tag("p", line) for line in lines if line)
    return tag(f".callout.{tone}", tag("strong", title) if title else None, *paragraphs)


def tile(title: str, value: str, note: Content = None, help: str = "") -> Markup:
    name = explained(title, help) if help else title
    return tag(".tile", tag(".muted", name), tag(".figure", value), tag(".note", note) if note else None)


def rate_tile(title: str, rate: Estimate, colour: str | None, help: str) -> Markup:
    return tile(title, f"{rate.value:.0%}", interval(rate, colour) + f"95% interval: {span(rate)}", help)


def tiles(parts: Iterable[Markup]) -> Markup:
    return tag(".tiles", *parts)


def table(titles: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    """On a phone each row is a card, in which a cell has its column's title above it."""
    labels = [escape(title).striptags() or None for title in titles]

    def cells(row: Sequence[Content]) -> Iterable[Markup]:
        return (tag("td", cell, data_label=label) for cell, label in zip_longest(row, labels))

    head = tag("thead", tag("tr", *(tag("th", title) for title in titles))) if titles else None
    return tag(".card.table", tag("table", head, tag("tbody", *(tag("tr", *cells(row)) for row in rows))))


def empty(title: str, next_step: str, action: Content = None, command: str = "") -> Markup:
    """What a screen with nothing on it says: why, what to do next, and the button that does it."""
    hint = tag("p.muted", "Or in a terminal: " if action else None, tag("code", command)) if command else None
    return tag(".card.empty", tag("h2", title), tag("p.muted", next_step), action, hint)


def prompt(conversation: Conversation) -> Markup:
    if len(conversation) == 1:
        return tag(".prompt", tag(".text", conversation[0]["content"]))
    said = ((tag(".label", turn["role"]), *_said(turn)) for turn in turns.of_prompt(conversation))
    return tag(".prompt", *(part for turn in said for part in turn))


def answer(title: Content, given: Answer) -> Markup:
    cut = None if given.ended else pill("cut off")
    return tag(".answer", tag(".label", title, cut), *_said(turns.of_answer(given)))


def _said(turn: turns.View) -> Iterator[Markup]:
    """Any reasoning, folded, then its text and its calls."""
    if turn["reasoning"]:
        yield tag("details.muted", tag("summary", "Reasoning"), tag(".text", turn["reasoning"]))
    if turn.get("fields"):
        yield _fields(turn["fields"])
    elif turn["text"] or not turn["calls"]:
        yield tag(".text", turn["text"]) if turn["text"] else tag(".muted", "(empty)")
    for call in turn["calls"]:
        title = ("Calls ", tag("code", call["name"])) if call["name"] else ("A call that cannot be read",)
        body = tag(".text", call["written"]) if call["written"] else _fields(call["fields"])
        yield tag(".call", tag("b", *title), body)


def _fields(fields: Sequence[tuple[str, str]]) -> Markup:
    return tag("dl.fields", *(tag("dt", name) + tag("dd", value) for name, value in fields))


def exchange(conversation: Conversation, *answers: Markup, notes: Sequence[str] = ()) -> Markup:
    """A prompt, with answers side by side under it."""
    footer = tag(".footer.note", *(tag(".text", note) for note in notes)) if notes else None
    return tag(".card.exchange", prompt(conversation), tag(".answers", *answers) if answers else None, footer)
