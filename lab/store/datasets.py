"""Datasets, and the prompts, responses and plain text in them."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

from lab.config.criteria import parse_criteria
from lab.config.sampling import Sampling
from lab.errors import LabError, Remedy, unknown
from lab.names import check_name
from lab.store.answers import answer_of, row_of
from lab.store.database import Database, new_id, record
from lab.types import (
    Answer,
    CheckName,
    Columns,
    Conversation,
    Criterion,
    DatasetCounts,
    DatasetInfo,
    Probe,
    Prompt,
    Response,
    Split,
    digest,
    question_key,
    without,
)

DatasetRef = str | int
"""A name or an id. Work that is under way holds the id, so that a rename does not disturb it."""
UNNAMED_SOURCES = {"import", "edit"}
_TEST_SHARE = 0.2
_IN_SPLIT = "dataset_id = ? AND split = coalesce(?, split)"
_BY_SOURCE = "FROM response_sources r JOIN prompts p ON p.id = prompt_id WHERE dataset_id = ?"


@dataclass(frozen=True)
class Settings(DatasetInfo):
    shown_columns: list[str]
    """The prompts' columns that raters see."""
    rate_only: dict[str, str]
    """Only prompts with these values in their columns are put before raters."""
    created: float
    key: str
    """What runs and the keys of comparisons know it by: its first name, made unique. It never changes."""
    has_goal: bool
    """Whether the team has been asked what it runs today and what it wants. Its answers may be empty."""


def split_of(messages: Conversation) -> Split:
    return split_of_question(question_key(messages))


def split_of_question(key: str) -> Split:
    return "test" if int(key[:8], 16) < _TEST_SHARE * 16**8 else "train"


def ensure(db: Database, ref: DatasetRef) -> Settings:
    """A name that no dataset has makes one."""
    with db.transaction():
        if isinstance(ref, str):
            key = "iif(:name IN (SELECT key FROM datasets), :name || '/' || hex(randomblob(8)), :name)"
            db.execute(
                "INSERT OR IGNORE INTO datasets (id, name, key, created) "
                f"VALUES ({new_id('datasets')}, :name, {key}, :now)",
                {"name": check_name("dataset", ref), "now": time.time()},
            )
        return get(db, ref)


def every(db: Database) -> list[Settings]:
    return [_settings(row) for row in db.execute("SELECT * FROM datasets ORDER BY name")]


def find(db: Database, ref: DatasetRef | None) -> Settings | None:
    rows = db.execute("SELECT * FROM datasets")
    return next((_settings(row) for row in rows if ref in (row["name"], row["id"])), None)


def get(db: Database, ref: DatasetRef) -> Settings:
    if found := find(db, ref):
        return found
    if isinstance(ref, int):
        raise LabError("That dataset has been deleted.", Remedy("List the others", "datasets"))
    known = [dataset.name for dataset in every(db)]
    raise unknown("dataset", ref, known, Remedy("Make it", "import", f"FILE --dataset {ref}"))


def _settings(row: sqlite3.Row) -> Settings:
    parsed = {name: json.loads(row[name]) for name in ("waived", "shown_columns", "rate_only")}
    parsed |= {name: bool(row[name]) for name in ("reasoning", "has_goal")}
    probes = [Probe(**probe) for probe in json.loads(row["probes"])]
    return record(
        Settings, row, probes=probes, criteria=parse_criteria(json.loads(row["criteria"])), **parsed
    )


def configure(
    db: Database,
    dataset_id: int,
    *,
    guidelines: str | None = None,
    overlap: int | None = None,
    system: str | None = None,
    probes: Sequence[Probe] | None = None,
    waived: Sequence[str] | None = None,
    criteria: Sequence[Criterion] | None = None,
    helper: str | None = None,
    deployed: str | None = None,
    reasoning: bool | None = None,
) -> None:
    if overlap is not None and overlap < 1:
        raise LabError(f"The overlap is {overlap}. Each item needs at least 1 rater.")
    for name in set(waived or ()) - set(get_args(CheckName)):
        raise unknown("check", name, get_args(CheckName))
    written = None if criteria is None else [criterion.as_dict() for criterion in criteria]
    lists = [None if of is None else json.dumps(list(of), default=asdict) for of in (probes, waived, written)]
    with db.transaction():
        db.execute(  # An open round must not teach answers that were written under other settings.
            "DELETE FROM candidates WHERE round_id IN (SELECT r.id FROM rounds r JOIN datasets d "
            "ON d.id = dataset_id WHERE d.id = ? AND (system != ? OR d.reasoning != ?))",
            (dataset_id, system, reasoning),
        )
        db.execute(
            "UPDATE datasets SET guidelines = coalesce(?, guidelines), overlap = coalesce(?, overlap), "
            "system = coalesce(?, system), probes = coalesce(?, probes), waived = coalesce(?, waived), "
            "criteria = coalesce(?, criteria), reasoning = coalesce(?, reasoning), "
            "helper = coalesce(?, helper), deployed = coalesce(?, deployed) WHERE id = ?",
            (guidelines, overlap, system, *lists, reasoning, helper, deployed, dataset_id),
        )


def set_has_goal(db: Database, dataset_id: int) -> None:
    db.write("UPDATE datasets SET has_goal = 1 WHERE id = ?", (dataset_id,))


def rename(db: Database, dataset_id: int, name: str) -> None:
    """Everything else knows it by its id or key, but for a stored scorer that names its taste."""
    check_name("dataset", name)
    with db.transaction():
        if find(db, name):
            raise LabError(f'There is already a dataset "{name}". Choose another name.')
        tastes = f"taste:{name}", f"taste:{get(db, dataset_id).name}"
        db.execute("UPDATE datasets SET name = ? WHERE id = ?", (name, dataset_id))
        db.execute("UPDATE registry SET spec = ? WHERE (kind, spec) = ('scorer', ?)", tastes)
        db.execute(
            "UPDATE rounds SET settings = json_set(settings, '$.scorer', ?) "
            "WHERE json_extract(settings, '$.scorer') = ?",
            tastes,
        )


def counts(db: Database, dataset_id: int) -> DatasetCounts:
    mine = "JOIN prompts p ON p.id = prompt_id WHERE p.dataset_id = :id"
    (row,) = db.execute(
        f"""SELECT (SELECT count(*) FROM prompts WHERE dataset_id = :id AND split = 'train'),
                   (SELECT count(*) FROM prompts WHERE dataset_id = :id AND split = 'test'),
                   (SELECT count(*) FROM responses {mine}),
                   (SELECT count(*) FROM responses {mine} AND demonstration),
                   (SELECT count(*) FROM standing_votes {mine}),
                   (SELECT count(*) FROM texts WHERE dataset_id = :id)""",
        {"id": dataset_id},
    )
    return DatasetCounts(*row)


def add_prompt(
    db: Database, dataset_id: int, messages: Conversation, split: Split | None = None
) -> tuple[Prompt, bool]:
    """The stored prompt, and whether it is new. One that is already there keeps its split."""
    with db.transaction():
        prompt_id, added = insert_prompt(db, dataset_id, prompt_row(messages, split))
        return prompt(db, prompt_id), added


def prompt_row(messages: Conversation, split: Split | None) -> dict[str, Any]:
    text, split = json.dumps(messages, ensure_ascii=False), split or split_of(messages)
    return {"key": _key(messages), "question": question_key(messages), "messages": text, "split": split}


def _key(messages: Conversation) -> str:
    return digest(without(messages, "reasoning_content", "blank"))


def insert_prompt(db: Database, dataset_id: int, row: Mapping[str, Any]) -> tuple[int, bool]:
    split = stored_split(db, dataset_id, row) or row["split"]
    return db.insert_once("prompts", "dataset_id", {**row, "dataset_id": dataset_id, "split": split})


def set_columns(db: Database, prompt_id: int, columns: Columns) -> bool:
    """Whether that changed them."""
    text = json.dumps(columns, ensure_ascii=False)
    sql = "UPDATE prompts SET columns = ? WHERE id = ? AND columns != ?"
    return bool(db.execute(sql, (text, prompt_id, text)).rowcount)


def stored_split(db: Database, dataset_id: int, row: Mapping[str, Any]) -> Split | None:
    """This prompt's, or else that of the same question under another system prompt."""
    sql = "SELECT split FROM prompts WHERE (dataset_id, question) = (?, ?) ORDER BY key != ?, split LIMIT 1"
    return db.value(sql, dataset_id, row["question"], row["key"])


def holding(db: Database, messages: Conversation, answer: Answer) -> set[str]:
    """The names of the datasets that have this answer to this prompt."""
    sql = """
        SELECT datasets.name FROM datasets
        JOIN prompts ON (prompts.dataset_id, prompts.key) = (datasets.id, ?)
        JOIN responses ON (responses.prompt_id, responses.key) = (prompts.id, ?)
    """
    return set(db.column(sql, _key(messages), answer.key))


def prompt(db: Database, prompt_id: int) -> Prompt:
    return prompt_of(db.row("SELECT * FROM prompts WHERE id = ?", prompt_id))


def prompts(db: Database, dataset_id: int, split: Split | None = None) -> Iterator[Prompt]:
    return map(prompt_of, db.scan("prompts", _IN_SPLIT, dataset_id, split))


def add_response(
    db: Database,
    prompt_id: int,
    answer: Answer,
    source: str,
    *,
    demonstration: bool = False,
    sampling: Sampling | None = None,
) -> tuple[int, bool]:
    """The response's id, and whether anything changed. A prompt holds each answer once."""
    settings = sampling.model_dump_json() if sampling else None
    row = {"prompt_id": prompt_id, **row_of(answer), "source": source, "demonstration": demonstration}
    row |= {"key": answer.key, "sampling": settings, "created": time.time()}
    with db.transaction():
        response_id, added = db.insert_once("responses", "prompt_id", row)
        return response_id, added or (demonstration and set_demonstration(db, response_id, True))


def seen_responses(db: Database, prompt_id: int) -> set[int]:
    """Those that any vote names, standing or not, and those shown, labelled, selected or imported again."""
    rows = db.execute(
        "SELECT atom FROM votes, json_tree(ranking) WHERE prompt_id = :id AND comparison_id IS NULL "
        "UNION SELECT atom FROM assignments, json_each(shown) WHERE prompt_id = :id "
        "AND queue_id IN (SELECT id FROM queues WHERE comparison_id IS NULL) "
        "UNION SELECT response_id FROM labels JOIN responses ON id = response_id WHERE prompt_id = :id "
        "UNION SELECT first FROM round_pairs WHERE prompt_id = :id "
        "UNION SELECT second FROM round_pairs WHERE prompt_id = :id "
        "UNION SELECT row_id FROM responses r JOIN repeated_responses ON row_id = r.id WHERE prompt_id = :id",
        {"id": prompt_id},
    )
    return {atom for (atom,) in rows}


def remove_response(db: Database, response_id: int) -> None:
    db.execute("DELETE FROM responses WHERE id = ?", (response_id,))


def set_demonstration(db: Database, response_id: int, wanted: bool) -> bool:
    """Whether that changed it."""
    sql = "UPDATE responses SET demonstration = ? WHERE id = ? AND demonstration != ?"
    return bool(db.execute(sql, (wanted, response_id, wanted)).rowcount)


def responses(db: Database, prompt_id: int) -> dict[int, Response]:
    rows = db.execute("SELECT * FROM responses WHERE prompt_id = ? ORDER BY id", (prompt_id,))
    return {row["id"]: _response(row) for row in rows}


def _response(row: sqlite3.Row) -> Response:
    parsed = vars(answer_of(row)) | {"demonstration": bool(row["demonstration"])}
    return record(Response, row, sampling=row["sampling"] and json.loads(row["sampling"]), **parsed)


def count_by_source(db: Database, dataset_id: int) -> dict[str, int]:
    """The models and logs that its responses come from."""
    sql = f"SELECT source, count(DISTINCT r.id) {_BY_SOURCE} GROUP BY source ORDER BY source"
    return dict(db.execute(sql, (dataset_id,)))


def answers_from(db: Database, dataset_id: int, source: str) -> dict[int, Answer]:
    """By prompt id, the first answer that came from this source."""
    rows = db.execute(
        f"SELECT r.* {_BY_SOURCE} AND source = ? ORDER BY r.import_id DESC, r.id DESC",
        (dataset_id, source),
    )
    return {row["prompt_id"]: answer_of(row) for row in rows}


def logged_calls(db: Database, dataset_id: int) -> set[int]:
    """The ids of the prompts whose imported and edited answers all call a tool."""
    sql = (
        "SELECT prompt_id FROM responses JOIN prompts p ON p.id = prompt_id "
        "WHERE dataset_id = ? AND sampling IS NULL GROUP BY prompt_id HAVING min(calls != '[]')"
    )
    return set(db.column(sql, dataset_id))


def answers_by_source(db: Database, prompt_id: int) -> dict[tuple[int, str], Answer]:
    """By response id and source. A text that two sources gave is here twice."""
    sql = "SELECT * FROM response_sources WHERE prompt_id = ? ORDER BY id, import_id"
    found: dict[tuple[int, str], Answer] = {}
    for row in db.execute(sql, (prompt_id,)):
        found.setdefault((row["id"], row["source"]), answer_of(row))
    return found


def column_names(db: Database, dataset_id: int) -> list[str]:
    """The extra columns that any of its prompts has."""
    sql = "SELECT DISTINCT j.key FROM prompts, json_each(columns) j WHERE dataset_id = ? AND columns != '{}'"
    return sorted(db.column(sql, dataset_id))


def has_only_text(db: Database, dataset_id: int) -> bool:
    """Whether none of its prompts and responses has tools, calls or reasoning."""
    sql = """
        SELECT 1 FROM prompts p WHERE dataset_id = ? AND (
            EXISTS (SELECT 1 FROM responses WHERE prompt_id = p.id AND (calls != '[]' OR reasoning != ''))
            OR EXISTS (SELECT 1 FROM json_each(messages) turn, json_each(turn.value) field
                       WHERE field.key NOT IN ('role', 'content', 'weight'))
        ) LIMIT 1
    """
    return not db.value(sql, dataset_id)


def count_texts(db: Database, dataset_id: int) -> int:
    return db.value("SELECT count(*) FROM texts WHERE dataset_id = ?", dataset_id)


def texts(db: Database, dataset_id: int, split: Split | None = None) -> Iterator[str]:
    return (row["text"] for row in db.scan("texts", _IN_SPLIT, dataset_id, split))


def prompt_of(row: sqlite3.Row) -> Prompt:
    return Prompt(row["id"], json.loads(row["messages"]), row["split"], json.loads(row["columns"]))
