"""A round's last step: its model against the starting model, on validation prompts."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lab.analysis.taste.evidence import TooFewVotes
from lab.load import load_scorer, load_taste
from lab.runs.folder import RunFolder, folder_of
from lab.scoring.scorer import AnswerPair, Scorer
from lab.store import rounds, votes
from lab.store.database import Database
from lab.store.rounds import RoundReport, StoredRound
from lab.types import DatasetInfo, Progress, digest, with_system


def finish(
    db: Database,
    dataset: DatasetInfo,
    one: StoredRound,
    run: RunFolder,
    scorer: Scorer | None,
    progress: Progress,
) -> None:
    """Earlier rounds are judged again, so that every point on the curve has the same judge."""
    judge, title, sentence = scorer, scorer.name if scorer else "", ""
    with suppress(TooFewVotes):
        taste = load_taste(db, dataset.id)
        sentence = taste.sentence
        if judge is None and taste.voters == "people" and taste.low > 0.5:
            judge = load_scorer(db.root, taste.spec)
            title = f"the votes' taste, which predicts {taste.accuracy:.0%} of them"
    validation, strength = run.validation(), run.strength() or 1.0
    checks = [replace(check, worst=[]) for check in validation.checks] if validation else []
    reports = {one.id: RoundReport(run.spec().data.votes, strength, checks, sentence, title)}
    for each in rounds.every(db, dataset.id) if judge else []:
        report = reports.get(each.id, each.report)
        if judge and report and (answers := validation_answers(db, each)):
            leads = zip(answers, judge.margins(answers, progress), strict=True)
            signs = {
                pair.prompt.id: np.sign(lead.value) for pair, lead in leads if not math.isnan(lead.value)
            }
            outcomes = {prompt_id: float(sign + 1) / 2 for prompt_id, sign in signs.items()}
            reports[each.id] = replace(report, judge=title, outcomes=outcomes)
    with db.transaction():
        for round_id, report in reports.items():
            rounds.set_report(db, round_id, report)
        rounds.set_state(db, one.id, "finished")


def run_of(db: Database, one: StoredRound) -> RunFolder | None:
    """None if it has been deleted, even if a later run has taken its name."""
    folder = folder_of(db.root, one.run) if one.run else None
    return folder if folder and folder.spec().round == one.id else None


def validation_answers(db: Database, one: StoredRound) -> list[AnswerPair]:
    """The round's model's first, and the starting model's second."""
    run = run_of(db, one)
    if not (run and (validation := run.validation())):
        return []
    rows = {digest(prompt): row for row, prompt in enumerate(validation.prompts)}
    system = run.spec().system if run.spec().own_system else ""
    threads = filter(None, (votes.thread(db, one.dataset_id, prompt_id) for prompt_id in one.validation))
    return [
        AnswerPair(thread.prompt, validation.after[row], validation.before[row])
        for thread in threads
        if (row := rows.get(digest(with_system(thread.prompt.messages, "", system)))) is not None
    ]
