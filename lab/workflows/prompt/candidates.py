"""The prompts that are worth trying: a few system prompts, each with a few sets of examples."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from lab.data import examples
from lab.data.system_turns import shared_opening, system_of
from lab.inference.references import ModelRef
from lab.progress import counted
from lab.scoring.criteria import Criteria, describe, passes_all
from lab.store import datasets
from lab.store.database import Database
from lab.types import Example, without, without_system

_FEW, _USUAL, _MANY = 3, 6, 12
_MOST_WEIGHED = 200
_DRAWS = 2


@dataclass(frozen=True)
class Candidate:
    label: str
    system: str
    examples: tuple[Example, ...]
    replaces: str


def candidates(
    db: Database,
    dataset: datasets.Settings,
    model: ModelRef,
    system: str,
    criteria: Criteria,
    held_out: Collection[int],
) -> list[Candidate]:
    """The usual choice comes first, and the model as it is second. No two are the same.

    `system` takes the place of the present system prompt. No example comes from a prompt in `held_out`.
    """
    logged = shared_opening(prompt.messages for prompt in datasets.prompts(db, dataset.id, "train"))
    replaces = logged or model.replaces or dataset.system
    added = model.system and not model.replaces  # A registered system prompt goes after the logged one.
    present = _with(logged, model.system) if added else model.system or replaces
    plain = system or present
    systems = {
        "the guidelines": _with(plain, dataset.guidelines),
        "the criteria": _with(plain, _rules(criteria)),
        "": plain,
    }
    edits = _usable(list(examples.edits(db, dataset.id, held_out).values()), replaces)
    best = _ranked(edits, _usable(examples.winners(db, dataset.id, held_out), replaces), criteria)

    def candidate(told: str, shown: Sequence[Example], which: str = "") -> Candidate:
        parts = [told] if systems[told] != plain else []
        parts += [f"{counted(len(shown), 'example')}{which}"] if shown else []
        label = " and ".join(parts) or f"{'the new' if system else 'its present'} system prompt alone"
        return Candidate(label, systems[told], tuple(shown), replaces if systems[told] else "")

    draw, pool = random.Random(0), best[: 2 * _MANY]
    drawn = [draw.sample(pool, _USUAL) for _ in range(_DRAWS) if len(pool) > _USUAL]
    listed = [
        candidate("the guidelines", (edits or best)[:_USUAL]),
        Candidate("its present prompt", present, model.examples, replaces if present else ""),
        *(candidate(told, []) for told in systems),
        *(candidate(told, best[:_USUAL], " (the best)") for told in systems),
        *(candidate("the guidelines", best[:size]) for size in (_FEW, _MANY)),
        candidate("", best[:_MANY]),
        *(candidate("the guidelines", shown, f" (draw {n})") for n, shown in enumerate(drawn, 1)),
    ]
    distinct: dict[str, Candidate] = {}
    for one in listed:
        distinct.setdefault(repr((one.system, one.examples)), one)
    return list(distinct.values())


def _with(system: str, more: str) -> str:
    """A prompt that was found before may hold `more` already."""
    return system if more.strip() in system else f"{system}\n\n{more.strip()}".strip()


def _rules(criteria: Criteria) -> str:
    """Those of phrases and lengths. The others say nothing that a model could follow."""
    rules = [f"- {describe(one)}" for one in criteria.records if not (one.scorer or one.ask)]
    return "\n".join(["Each of your answers:", *rules]) if rules else ""


def _usable(given: Sequence[Example], shared: str) -> list[Example]:
    """An example has no system turn, so any context that was in it moves to the user's first turn."""
    usable = []
    for example in examples.shortlist(given, _MOST_WEIGHED):
        turns = without_system(example.prompt)
        if not turns or turns[0]["role"] != "user" or any("tool_calls" in turn for turn in turns):
            continue
        first, *rest = without(turns, "tools", "weight", "reasoning_content")
        if context := system_of(example.prompt).replace(shared, "", 1).strip():
            first = {**first, "content": f"{context}\n\n{first['content']}"}
        usable.append(Example([first, *rest], replace(example.answer, reasoning="")))
    return usable


def _ranked(edits: list[Example], winners: list[Example], criteria: Criteria) -> list[Example]:
    """Those that meet the criteria, with edits before winners."""
    given = edits + winners
    passes = criteria.without_questions().passes([one.prompt for one in given], [one.answer for one in given])
    return [example for example, passed in zip(given, passes_all(passes), strict=True) if passed]
