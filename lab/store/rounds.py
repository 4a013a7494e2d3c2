"""Rounds, their candidates and pairs, and the samples that edits are paired against."""

import json
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

from lab.config.round import RoundSettings
from lab.errors import LabError
from lab.judge_summary import JudgeSummary
from lab.store.answers import answer_of, row_of
from lab.store.database import REMOVED_MEANWHILE, Database
from lab.types import Answer, Check

State = Literal["generating", "rating", "training", "finished"]
SCORER_VOTE = "round "
"""How the key of a scorer's vote in a round begins."""
AHEAD = "ahead: "
"""How a source begins while its samples wait to be needed. Until then, they are no candidates."""


@dataclass(frozen=True)
class Lesson:
    """How a round's run was taught."""

    method: Literal["sft", "dpo"]
    judge: JudgeSummary
    trusted: bool
    """Whether the judge may stand in for people in the report. A scorer's votes do not earn that."""
    samples: int
    """How many the judge labelled."""
    basis: str
    """A hash of what the team had said, and of the settings."""


@dataclass(frozen=True)
class RoundReport:
    """A round's model against the starting model. It holds no text of a prompt or an answer."""

    trained_on: int
    """The votes in its run's snapshot, with any from before the first round."""
    strength: float
    checks: list[Check]
    taste: str
    """What the votes reward, as a sentence."""
    judge: str = ""
    outcomes: dict[int, float] = field(default_factory=dict)
    """The model's share of the win, by validation prompt. Empty if there is nothing to judge it by."""
    learned: bool = True
    """False if its judge was no better than chance."""
    criteria: list[dict[str, Any]] = field(default_factory=list)
    """The fields of each one's `CriterionResult` on the validation prompts, but for the failing answers."""


@dataclass(frozen=True)
class StoredRound:
    id: int
    dataset_id: int
    number: int
    state: State
    settings: RoundSettings
    generator: str
    validation: list[int]
    after_vote: int
    run: str | None
    report: RoundReport | None
    """None until it has finished, and if it ended without training."""
    seconds: dict[str, float]
    created: float
    lesson: Lesson | None = None
    """None until it trains."""


@dataclass(frozen=True)
class SelectedPair:
    prompt_id: int
    first: int
    second: int
    priority: int
    at_random: bool


_REPORT, _LESSON = TypeAdapter(RoundReport), TypeAdapter(Lesson)


def every(db: Database, dataset_id: int) -> list[StoredRound]:
    """Oldest first."""
    rows = db.execute("SELECT * FROM rounds WHERE dataset_id = ? ORDER BY number", (dataset_id,))
    return [_round(row) for row in rows]


def any_in(db: Database, dataset_id: int) -> bool:
    return bool(db.value("SELECT 1 FROM rounds WHERE dataset_id = ?", dataset_id))


def get(db: Database, round_id: int) -> StoredRound:
    if row := db.row("SELECT * FROM rounds WHERE id = ?", round_id):
        return _round(row)
    raise LabError(REMOVED_MEANWHILE)


def add(
    db: Database, dataset_id: int, settings: RoundSettings, generator: str, validation: Sequence[int]
) -> StoredRound:
    added = db.write(
        "INSERT INTO rounds VALUES (NULL, ?, (SELECT count(*) + 1 FROM rounds WHERE dataset_id = ?), "
        "'generating', ?, ?, ?, (SELECT coalesce(max(id), 0) FROM votes), NULL, NULL, '{}', ?, NULL) "
        "RETURNING *",
        (dataset_id, dataset_id, settings.model_dump_json(), generator, json.dumps(validation), time.time()),
    )
    return _round(added[0])


def remove(db: Database, round_id: int) -> None:
    """Only one that has neither pairs nor a run."""
    bare = "state = 'generating' OR (run IS NULL AND json_extract(settings, '$.votes') = 0)"
    db.write(f"DELETE FROM rounds WHERE id = ? AND ({bare})", (round_id,))


def is_being_rated(db: Database, round_id: int) -> bool:
    return db.value("SELECT state FROM rounds WHERE id = ?", round_id) == "rating"


def set_state(db: Database, round_id: int, state: State) -> None:
    db.write("UPDATE rounds SET state = ? WHERE id = ?", (state, round_id))


def finish(db: Database, round_id: int) -> None:
    with db.transaction():
        db.execute("DELETE FROM candidates WHERE round_id = ?", (round_id,))
        set_state(db, round_id, "finished")


def set_settings(db: Database, round_id: int, settings: RoundSettings) -> None:
    db.write("UPDATE rounds SET settings = ? WHERE id = ?", (settings.model_dump_json(), round_id))


def set_run(db: Database, round_id: int, run: str | None) -> None:
    db.write("UPDATE rounds SET run = ? WHERE id = ?", (run, round_id))


def set_lesson(db: Database, round_id: int, lesson: Lesson) -> None:
    db.write("UPDATE rounds SET lesson = ? WHERE id = ?", (_LESSON.dump_json(lesson).decode(), round_id))


def set_votes(db: Database, round_id: int, vote_ids: Sequence[int]) -> None:
    """Those that its run is given."""
    with db.transaction():
        db.execute("DELETE FROM round_votes WHERE round_id = ?", (round_id,))
        sql = "INSERT INTO round_votes SELECT ?, value FROM json_each(?)"
        db.execute(sql, (round_id, json.dumps(vote_ids)))


def votes_taken_back(db: Database, round_id: int) -> int:
    """Of those that its run was given. A vote that was claimed or restored stands as its copy."""
    return db.value(
        "SELECT count(*) FROM round_votes WHERE round_id = ? AND NOT EXISTS ("
        "SELECT 1 FROM votes given JOIN standing_votes v USING (prompt_id, ranking, created) "
        "WHERE given.id = vote_id AND (v.id = given.id OR v.import_id IS NULL))",
        round_id,
    )


def set_report(db: Database, round_id: int, report: RoundReport) -> None:
    db.write("UPDATE rounds SET report = ? WHERE id = ?", (_REPORT.dump_json(report).decode(), round_id))


def add_seconds(db: Database, round_id: int, step: State | Literal["labelling"], seconds: float) -> None:
    spent = get(db, round_id).seconds
    total = json.dumps(spent | {step: spent.get(step, 0) + seconds})
    db.write("UPDATE rounds SET seconds = ? WHERE id = ?", (total, round_id))


def votes_in(db: Database, one: StoredRound) -> int:
    """The standing votes on its pairs, by people and its scorer. One that is changed later stays its own."""
    sql = (
        "SELECT count(DISTINCT v.id) FROM round_pairs p JOIN standing_votes v USING (prompt_id) "
        "WHERE round_id = ? AND v.id > ? AND (kind = 'person' OR v.key GLOB ?) "
        "AND (SELECT count(*) FROM json_tree(ranking) WHERE atom IN (p.first, p.second)) = 2"
    )
    return db.value(sql, one.id, one.after_vote, f"{SCORER_VOTE}*")


def add_candidate(
    db: Database, round_id: int, prompt_id: int, source: str, position: int, answer: Answer
) -> None:
    """A round that has finished meanwhile takes no more."""
    db.write(
        "INSERT OR IGNORE INTO candidates SELECT id, ?, ?, ?, ?, ?, ?, ? FROM rounds "
        "WHERE id = ? AND state != 'finished'",
        (prompt_id, source, position, *row_of(answer).values(), round_id),
    )


def candidates(db: Database, round_id: int) -> dict[int, list[tuple[str, Answer]]]:
    """By prompt id, each with its source."""
    found = defaultdict(list)
    sql = "SELECT * FROM candidates WHERE round_id = ? AND source NOT GLOB ?"
    for row in db.execute(f"{sql} ORDER BY prompt_id, source, position", (round_id, f"{AHEAD}*")):
        found[row["prompt_id"]].append((row["source"], answer_of(row)))
    return found


def count_candidates(db: Database, round_id: int, prompt_id: int, source: str) -> int:
    sql = "SELECT count(*) FROM candidates WHERE (prompt_id, round_id, source) = (?, ?, ?)"
    return db.value(sql, prompt_id, round_id, source)


def move_candidates(db: Database, round_id: int, source: str, to: str) -> None:
    """But for those whose position is taken."""
    sql = "UPDATE OR IGNORE candidates SET source = ? WHERE (round_id, source) = (?, ?)"
    db.write(sql, (to, round_id, source))


def open_for_rating(db: Database, round_id: int, pairs: Iterable[SelectedPair]) -> None:
    with db.transaction():
        for pair in pairs:
            db.execute("INSERT INTO round_pairs VALUES (?, ?, ?, ?, ?, ?)", (round_id, *vars(pair).values()))
        set_state(db, round_id, "rating")


def pairs(db: Database, round_id: int) -> list[SelectedPair]:
    columns = "prompt_id, first, second, priority, at_random"
    rows = db.execute(f"SELECT {columns} FROM round_pairs WHERE round_id = ? ORDER BY priority", (round_id,))
    return [SelectedPair(**{**row, "at_random": bool(row["at_random"])}) for row in rows]


def pairs_of_prompt(db: Database, prompt_id: int) -> dict[tuple[int, int], tuple[int, int]]:
    """For each pair that a round has selected, the round's number and the pair's priority."""
    sql = "SELECT first, second, number, priority FROM round_pairs JOIN rounds ON id = round_id"
    return {row[:2]: row[2:] for row in db.execute(f"{sql} WHERE prompt_id = ?", (prompt_id,))}


def times_asked(db: Database, dataset_id: int) -> Counter[int]:
    """By prompt id: its selected pairs, or if they are more, its votes."""
    selected = "SELECT prompt_id FROM round_pairs JOIN rounds ON id = round_id WHERE dataset_id = ?"
    voted = "SELECT prompt_id FROM standing_votes JOIN prompts p ON p.id = prompt_id WHERE dataset_id = ?"
    return Counter(db.column(selected, dataset_id)) | Counter(db.column(voted, dataset_id))


def edits_without_rivals(db: Database, one: StoredRound) -> list[tuple[int, int]]:
    """The standing edits that this round has drawn no samples for, each with its prompt's id."""
    rows = db.execute(
        "SELECT r.id, prompt_id FROM responses r JOIN prompts p ON p.id = prompt_id "
        "WHERE (dataset_id, split, source, demonstration) = (?, 'train', 'edit', 1) "
        "AND r.id NOT IN (SELECT edit_id FROM edit_rivals WHERE round_id = ?) ORDER BY r.id",
        (one.dataset_id, one.id),
    )
    return [tuple(row) for row in rows]


def set_rivals(db: Database, round_id: int, edit_id: int, answers: Sequence[Answer]) -> None:
    with db.transaction():
        db.execute("DELETE FROM edit_rivals WHERE edit_id = ?", (edit_id,))
        for position, answer in enumerate(answers):
            row = edit_id, round_id, position, *row_of(answer).values()
            db.execute("INSERT INTO edit_rivals VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def rivals(db: Database, dataset_id: int) -> dict[int, list[Answer]]:
    """By the edit's response id."""
    found = defaultdict(list)
    sql = "SELECT e.* FROM edit_rivals e JOIN rounds ON id = round_id WHERE dataset_id = ? ORDER BY position"
    for row in db.execute(sql, (dataset_id,)):
        found[row["edit_id"]].append(answer_of(row))
    return dict(found)


def _round(row: sqlite3.Row) -> StoredRound:
    parsed = {
        "settings": RoundSettings.model_validate_json(row["settings"]),
        "validation": json.loads(row["validation"]),
        "report": row["report"] and _REPORT.validate_json(row["report"]),
        "lesson": row["lesson"] and _LESSON.validate_json(row["lesson"]),
        "seconds": json.loads(row["seconds"]),
    }
    return StoredRound(**{**row, **parsed})
