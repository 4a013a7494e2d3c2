"""What the Rate and Arena tabs ask of the server. These are the only calls that a rater can make."""

import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Literal

import gradio as gr
from markdown_it import MarkdownIt
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lab import LabError
from lab.api import arena
from lab.names import check_name
from lab.rating import pool, queue, voting
from lab.store import datasets
from lab.store.database import Database
from lab.types import Answer, Conversation

Reply = dict[str, Any]
_PAGE_OF_VOTES = 20
# No HTML, and nothing that loads or leads to another address.
_markdown = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_markdown.disable(["image", "link", "autolink", "reference"])


class Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field("me", description="The rater. It counts only where there are no accounts.")
    source: str = Field("", description="The dataset or the arena. Empty for the first that has work.")
    token: str = ""
    ranking: bool = False
    ranks: list[int] = []
    bad: bool = False
    note: str = ""
    edit: str | None = None
    vote: int = Field(0, ge=0, lt=2**63)
    offset: int = Field(0, ge=0, lt=2**63)
    action: Literal["show", "switch", "vote", "skip", "undo", "restore", "change", "withdraw"] = "show"


def register(db: Database) -> None:
    """Add the calls to the page being built. Each takes one JSON object and returns one."""
    for function in (rate, my_votes, judge):
        gr.api(_call(db, function), api_name=function.__name__, queue=False)
    gr.api(who, queue=False)


def who(request: gr.Request) -> dict:
    return {**asdict(request.user), "dashboard": dashboard_url()}


def dashboard_url() -> str:
    return os.environ.get("LAB_DASHBOARD_URL", "http://127.0.0.1:8501").rstrip("/")


def rate(db: Database, rater: str, asked: Asked) -> Reply:
    """Do what was asked, then describe the Rate tab."""
    known = {info.name: info for info in datasets.every(db)}
    # Votes and skips need no dataset, and a browser may remember one from another workspace.
    if asked.action == "vote":
        voting.cast(db, asked.token, rater, voting.Ballot(asked.ranks, asked.bad, asked.note, asked.edit))
    elif asked.action == "skip":
        voting.skip(db, asked.token, rater)
    elif asked.action == "undo":
        voting.undo(db, asked.source, rater)
    elif asked.action == "restore":
        voting.restore_skipped(db, asked.source, rater)
    elif asked.action == "change":
        voting.reopen(db, asked.source, rater, asked.vote)
    if not known:
        return {"sources": [], "item": None}
    with_work = (name for name in known if pool.progress_of(db, name, rater).left)
    info = known.get(asked.source) or known[next(with_work, next(iter(known)))]
    item = queue.current(db, info.name, rater, ranking=asked.ranking, keep=asked.action != "switch")
    return {
        "sources": [{"id": name, "label": name} for name in known],
        "source": info.name,
        "guidelines": _markdown.render(info.guidelines),
        "progress": asdict(pool.progress_of(db, info.name, rater)),
        "item": item and {**_item(item.token, item.prompt, item.answers), "changing": item.changing},
    }


def my_votes(db: Database, rater: str, asked: Asked) -> Reply:
    if asked.action == "withdraw":
        voting.withdraw(db, asked.source, rater, asked.vote)
    past = voting.history(db, asked.source, rater, offset=asked.offset, limit=_PAGE_OF_VOTES + 1)
    return {
        "votes": [asdict(vote) for vote in past[:_PAGE_OF_VOTES]],
        "newer": max(0, asked.offset - _PAGE_OF_VOTES) if asked.offset else None,
        "older": asked.offset + _PAGE_OF_VOTES if len(past) > _PAGE_OF_VOTES else None,
    }


def judge(db: Database, rater: str, asked: Asked) -> Reply:
    """Do what was asked, then describe the Arena tab."""
    known = {str(found.id): found for found in arena.arenas(db)}
    if not known:
        return {"sources": [], "item": None}
    chosen = known.get(asked.source) or next(iter(known.values()))
    if asked.action in ("vote", "skip"):
        if not arena.vote(db, asked.token, rater, _choice(asked)):
            raise LabError("Your vote on that pair was already stored. Undo it to change it.")
    elif asked.action == "undo" and arena.undo(db, chosen.id, rater) is None:
        raise LabError("There is nothing to undo.")
    pair = arena.next_pair(db, chosen.id, rater)
    return {
        "sources": [{"id": key, "label": found.label} for key, found in known.items()],
        "source": str(chosen.id),
        "guidelines": _markdown.render(chosen.guidelines),
        "progress": pair and {"judged": pair.done, "left": pair.total - pair.done, "skipped": 0},
        "item": pair and _item(pair.token, pair.prompt, (pair.left, pair.right)),
    }


def _choice(asked: Asked) -> arena.Choice:
    if asked.action == "skip":
        return "skip"
    if len(asked.ranks) != 2:
        raise LabError("Give each of the 2 responses a place.")
    left, right = asked.ranks
    return "both_bad" if asked.bad else "left" if left < right else "right" if right < left else "tie"


def _item(token: str, prompt: Conversation, answers: tuple[Answer, ...]) -> Reply:
    return {
        "token": token,
        "prompt": [{"role": turn["role"], **_both_views(turn["content"])} for turn in prompt],
        "answers": [{"ended": answer.ended, **_both_views(answer.text)} for answer in answers],
    }


def _both_views(text: str) -> Reply:
    return {"text": text, "html": _markdown.render(text)}


def _call(db: Database, function: Callable[[Database, str, Asked], Reply]) -> Callable[..., dict]:
    def call(fields: dict, request: gr.Request) -> dict:
        try:
            asked = Asked.model_validate(fields)
            return function(db, request.user.name or check_name("rater", asked.name), asked)
        except (ValidationError, UnicodeError):
            return {"error": "The request was not understood. Reload the page."}
        except LabError as error:
            return {"error": str(error)}

    return call
