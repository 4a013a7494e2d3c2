"""Which runs hold, in their frozen data, a copy of something that is to be removed."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lab.data.renamed import with_current_names
from lab.runs.folder import RunFolder, every
from lab.store import contents, datasets
from lab.store.contents import Footprint
from lab.store.database import Database
from lab.store.erasure import Erasure
from lab.types import digest, question_key


def runs_on(db: Database, dataset: str) -> list[RunFolder]:
    known = datasets.every(db)
    specs = ((run, with_current_names(run.spec(), known)) for run in every(db.root))
    return [run for run, spec in specs if dataset in (spec.dataset, spec.config.get("ptx_dataset"))]


def runs_holding(db: Database, dataset: str, removed: Erasure) -> list[str]:
    if not (runs := runs_on(db, dataset)):
        return []
    footprint = contents.footprint(db, removed)
    return [run.name for run in runs if _holds(run, footprint)]


def _holds(run: RunFolder, footprint: Footprint) -> bool:
    try:
        return _holds_text(run, footprint) or _holds_rows(run, footprint)
    except (ValueError, LookupError, TypeError):  # Its data is damaged, so it may.
        return True


def _holds_text(run: RunFolder, footprint: Footprint) -> bool:
    previous = ""
    for row in _rows(run) if footprint.texts else ():
        if isinstance(row, str):
            # One document may be cut in two, for validation.
            if not footprint.texts.isdisjoint([digest(row), digest(previous + row)]):
                return True
            previous = row
    return False


def _holds_rows(run: RunFolder, footprint: Footprint) -> bool:
    spec = run.spec()
    raters = {*spec.data.people, *spec.data.scorers}
    voted = {question for question, rater, at in footprint.votes if rater in raters and at <= spec.created}
    for row in _rows(run) if footprint.prompts or footprint.responses or voted else ():
        if isinstance(row, str):
            continue
        record = row if isinstance(row, dict) else {"prompt": row}
        question = question_key(record["prompt"])
        answers = [record["answer"]] if "answer" in record else record.get("answers", [])
        if question in footprint.prompts or question in voted:
            return True
        if any((question, digest(answer["text"])) in footprint.responses for answer in answers):
            return True
    return False


def _rows(run: RunFolder) -> Iterator[Any]:
    for name in ("train", "validation", "ptx"):
        with suppress(FileNotFoundError), (run.data / f"{name}.jsonl").open(encoding="utf-8") as file:
            yield from map(json.loads, file)
