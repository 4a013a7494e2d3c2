"""What is known about criteria: the helper's opinions, people's labels, and a comparison's passes."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from lab.config.criteria import parse_criteria
from lab.errors import LabError
from lab.store import datasets
from lab.store.database import Database
from lab.types import Criterion, Prompt, Response, digest

_TRAIN_ANSWERS = "responses r JOIN prompts p ON p.id = prompt_id WHERE dataset_id = ? AND split = 'train'"
_IN_DATASET = "JOIN responses r ON r.id = response_id JOIN prompts p ON p.id = r.prompt_id"
_ON_QUESTION = "p.dataset_id = ? AND p.split = 'train' AND ask = ?"

Passes = Sequence[Sequence[float]]
"""For one prompt: [entrants, criteria] of 1, 0 or NaN."""


@dataclass(frozen=True)
class Measured:
    """A dataset's criteria as they were when a comparison was made."""

    counted: list[Criterion]
    uncounted: list[Criterion]
    """Questions on which the helper had not been shown to agree with people."""
    passes: Mapping[int, Passes]
    """By prompt id."""


def set_measured(db: Database, comparison: str, measured: Measured) -> None:
    """In place of any earlier ones."""
    frozen = {"counted": measured.counted, "uncounted": measured.uncounted}
    with db.transaction():
        sql = "UPDATE comparisons SET criteria = ? WHERE name = ? RETURNING id"
        comparison_id = db.value(sql, json.dumps(frozen, default=Criterion.as_dict), comparison)
        db.execute("DELETE FROM criterion_passes WHERE comparison_id = ?", (comparison_id,))
        for prompt_id, passes in measured.passes.items():
            text = json.dumps([list(map(_stored, row)) for row in passes])
            db.execute("INSERT INTO criterion_passes VALUES (?, ?, ?)", (prompt_id, comparison_id, text))


def measured(db: Database, comparison_id: int) -> Measured:
    with db.reading():
        frozen = json.loads(db.value("SELECT criteria FROM comparisons WHERE id = ?", comparison_id) or "{}")
        sql = "SELECT prompt_id, passes FROM criterion_passes WHERE comparison_id = ?"
        rows = db.execute(sql, (comparison_id,))
    passes = {id: [list(map(_read, row)) for row in json.loads(text)] for id, text in rows}
    return Measured(
        parse_criteria(frozen.get("counted", [])), parse_criteria(frozen.get("uncounted", [])), passes
    )


def sampled_answers(db: Database, dataset_id: int, *, edits: bool, limit: int = -1) -> list[int]:
    """The ids of train answers, in the order of a hash."""
    return db.column(
        f"SELECT r.id FROM {_TRAIN_ANSWERS} AND text != '' AND (? OR NOT demonstration) "
        "ORDER BY r.key, p.key LIMIT ?",
        dataset_id,
        edits,
        limit,
    )


def judged_prompts(db: Database, dataset_id: int, limit: int) -> list[Prompt]:
    """Train prompts that have an edit, and then those that have a vote, each in the order of a hash."""
    rows = db.execute(
        "SELECT *, EXISTS (SELECT 1 FROM responses WHERE prompt_id = p.id AND demonstration) AS edited "
        "FROM prompts p WHERE dataset_id = ? AND split = 'train' "
        "AND (edited OR EXISTS (SELECT 1 FROM standing_votes WHERE prompt_id = p.id)) "
        "ORDER BY edited DESC, key LIMIT ?",
        (dataset_id, limit),
    )
    return list(map(datasets.prompt_of, rows))


def answers(db: Database, response_ids: Iterable[int]) -> list[tuple[Prompt, Response]]:
    """Without any that have been removed."""
    sql = "SELECT p.* FROM responses r JOIN prompts p ON p.id = prompt_id WHERE r.id = ?"
    with db.reading():
        found = [(datasets.prompt_of(row), id) for id in response_ids for row in db.execute(sql, (id,))]
        return [(prompt, datasets.responses(db, prompt.id)[id]) for prompt, id in found]


def opinions(db: Database, dataset_id: int, question: str, helper: str) -> dict[int, float]:
    """By response id, oldest first: 1, 0 or NaN. `helper` is that model's identity."""
    rows = db.execute(
        f"SELECT response_id, passes FROM helper_opinions o {_IN_DATASET} "
        f"WHERE {_ON_QUESTION} AND helper = ? ORDER BY o.rowid",
        (dataset_id, question, digest(helper)),
    )
    return {response_id: _read(passes) for response_id, passes in rows}


def add_opinions(db: Database, question: str, helper: str, given: Mapping[int, float]) -> None:
    sql = "INSERT OR IGNORE INTO helper_opinions SELECT id, ?, ?, ? FROM responses WHERE id = ?"
    with db.transaction():
        for response_id, passes in given.items():
            db.execute(sql, (question, digest(helper), _stored(passes), response_id))


def labels(db: Database, dataset_id: int, question: str) -> dict[int, float]:
    """By response id: the share of its raters who say that it passes."""
    sql = f"SELECT response_id, avg(passes) FROM labels {_IN_DATASET} WHERE {_ON_QUESTION} GROUP BY 1"
    return dict(db.execute(sql, (dataset_id, question)))


def add_label(
    db: Database, dataset_id: int, question: str, response_id: int, rater: str, passes: bool
) -> None:
    """In place of the rater's earlier one."""
    with db.transaction():
        sql = f"SELECT 1 FROM {_TRAIN_ANSWERS} AND r.id = ?"
        if not (0 <= response_id < 2**63 and db.value(sql, dataset_id, response_id)):
            raise LabError(f"Response {response_id} is not an answer to one of this dataset's train prompts.")
        db.execute(
            "INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?)", (response_id, question, rater, passes)
        )


def drop_labels(db: Database, dataset_id: int, rater: str) -> None:
    sql = f"DELETE FROM labels WHERE response_id IN (SELECT r.id FROM {_TRAIN_ANSWERS}) AND rater = ?"
    db.write(sql, (dataset_id, rater))


def suggested(db: Database, dataset_id: int) -> tuple[str, list[Criterion]]:
    """A hash of what the helper was last asked, and the criteria that it proposed."""
    stored = json.loads(db.value("SELECT suggested FROM datasets WHERE id = ?", dataset_id) or "{}")
    return stored.get("asked", ""), parse_criteria(stored.get("criteria", []))


def set_suggested(db: Database, dataset_id: int, asked: str, criteria: Sequence[Criterion]) -> None:
    text = json.dumps({"asked": asked, "criteria": criteria}, default=Criterion.as_dict)
    db.write("UPDATE datasets SET suggested = ? WHERE id = ?", (text, dataset_id))


def _stored(passes: float) -> int | None:
    return None if math.isnan(passes) else int(passes)


def _read(stored: int | None) -> float:
    return math.nan if stored is None else float(stored)
