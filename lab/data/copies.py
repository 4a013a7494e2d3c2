"""Which runs and prompts hold a copy of something that is to be removed."""

from lab.data import snapshot
from lab.data.renamed import with_current_names
from lab.runs.folder import RunFolder, every
from lab.store import contents, datasets, registry
from lab.store.contents import Footprint
from lab.store.database import Database
from lab.store.erasure import Erasure
from lab.types import Answer, digest, question_keys


def runs_holding(db: Database, dataset: str, removed: Erasure) -> list[str]:
    known = datasets.every(db)
    specs = ((run, with_current_names(run.spec(), known)) for run in every(db.root))
    runs = [run for run, spec in specs if dataset in (spec.dataset, spec.config.get("ptx_dataset"))]
    footprint = contents.footprint(db, removed if runs else Erasure())
    return [run.name for run in runs if _holds(run, footprint)]


def prompts_holding(db: Database, removed: Erasure) -> list[str]:
    """The registered models that have one of these responses as an example."""
    shown = {name: entry.examples for name, entry in registry.entries(db, "model").items() if entry.examples}
    texts = set(contents.texts_of(db, removed.responses)) if shown else set()
    return [name for name, examples in shown.items() if any(one.answer.text in texts for one in examples)]


def _holds(run: RunFolder, footprint: Footprint) -> bool:
    try:
        return any(holds(run, footprint) for holds in (_holds_text, _holds_prompt, _holds_rows))
    except (ValueError, LookupError, TypeError):  # Its data is damaged, so it may.
        return True


def _holds_text(run: RunFolder, footprint: Footprint) -> bool:
    previous = ""
    for row in snapshot.stored_rows(run, "train", "validation", "ptx") if footprint.texts else ():
        if isinstance(row, str):
            # One document may be cut in two, for validation.
            if not footprint.texts.isdisjoint([digest(row), digest(previous + row)]):
                return True
            previous = row
    return False


def _holds_prompt(run: RunFolder, footprint: Footprint) -> bool:
    """Among those that it was only checked on, which have no rows."""
    prompts = snapshot.stored_rows(run, "held_out", "called")
    return not footprint.prompts.isdisjoint(key for prompt in prompts for key in question_keys(prompt))


def _holds_rows(run: RunFolder, footprint: Footprint) -> bool:
    spec = run.spec()
    raters = {*spec.data.people, *spec.data.scorers}
    voted = {question for question, rater, at in footprint.votes if rater in raters and at <= spec.created}
    questions = footprint.prompts | voted
    for row in snapshot.stored_rows(run, "train", "validation") if questions or footprint.responses else ():
        if isinstance(row, str):
            continue
        record = row if isinstance(row, dict) else {"prompt": row}
        asked = question_keys(record["prompt"])
        answers = [record["answer"]] if "answer" in record else record.get("answers", [])
        if not questions.isdisjoint(asked):
            return True
        if any((key, Answer.from_dict(one).key) in footprint.responses for key in asked for one in answers):
            return True
    return False
