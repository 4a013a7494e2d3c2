"""Checks a run's reward against its prompts' columns, before the run is queued. It loads no model."""

import math
from collections.abc import Iterable

from lab.data.snapshot import Snapshot
from lab.errors import LabError
from lab.scoring.function import FunctionScorer
from lab.scoring.reference import ReferenceScorer
from lab.scoring.specs import FunctionSpec, JudgeSpec, ReferenceSpec, ScorerSpec
from lab.types import Answer


def check(parts: Iterable[ScorerSpec], data: Snapshot) -> list[str]:
    """Refuses a wrong signature or a missing column, and returns warnings."""
    warnings = []
    for spec in parts:
        if isinstance(spec, FunctionSpec) and (spec.function or spec.file):
            warnings += _check_function(FunctionScorer(spec.name, spec.load()), data)
        elif isinstance(spec, ReferenceSpec):
            warnings += _check_references(ReferenceScorer(spec.name, spec.column), data)
        elif isinstance(spec, JudgeSpec):
            spec.standard("").require(spec.name, data.column_names)
    return warnings


def _check_function(scorer: FunctionScorer, data: Snapshot) -> list[str]:
    scorer.expect_columns(data.column_names)
    warnings = [
        f'The scorer "{scorer.name}" does not get the column "{name}", since that keyword has another '
        "meaning. If it needs the column, rename it in the file and import that again."
        for name in scorer.hidden_columns
    ]
    total = len(data.train) + len(data.validation)
    for name in scorer.named_columns:
        if empty := total - sum(own.get(name) is not None for own in data.columns.values()):
            warnings.append(
                f'{empty:,} of {total:,} prompts have nothing in the column "{name}". '
                f'The scorer "{scorer.name}" gets None for those.'
            )
    return warnings


def _check_references(scorer: ReferenceScorer, data: Snapshot) -> list[str]:
    prompts = [*data.train, *data.validation]
    scores = scorer.score(prompts, [Answer("", ended=False)] * len(prompts), columns=data.columns_of(prompts))
    if (empty := sum(map(math.isnan, scores))) == len(prompts):
        raise LabError(f'The scorer "{scorer.name}" finds no right answer for any prompt. Check its column.')
    skipped = f'The scorer "{scorer.name}" gives those no score.'
    return [f"{empty:,} of {len(prompts):,} prompts have no right answer. {skipped}"] if empty else []
