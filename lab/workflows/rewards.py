"""Checks a run's reward against its prompts' columns, before the run is queued. It loads no model."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lab.data.snapshot import Snapshot
from lab.scoring import specs
from lab.scoring.reference import ReferenceScorer
from lab.scoring.scorer import FunctionScorer, missing_column
from lab.types import Answer


def check(parts: Iterable[str], functions: Mapping[str, Callable[..., Any]], data: Snapshot) -> list[str]:
    """Refuses a wrong signature or a missing column, and returns warnings. `functions` are by spec."""
    warnings = []
    for part in parts:
        spec, prompts = specs.parse(part), [*data.train, *data.validation]
        scorer: FunctionScorer | ReferenceScorer
        if part in functions:
            scorer = FunctionScorer(spec.name, functions[part])
        elif isinstance(spec, specs.ReferenceSpec):
            scorer = ReferenceScorer(spec.name, spec.column)
        else:
            wanted = spec.standard("").reference if isinstance(spec, specs.JudgeSpec) else None
            if wanted and wanted not in data.column_names:
                raise missing_column(spec.name, f'the column "{wanted}"', data.column_names)
            continue
        warnings += scorer.expect_columns(data.column_names)
        columns = data.columns_of(prompts)
        if isinstance(scorer, ReferenceScorer):  # It refuses a value that cannot be a reference.
            scorer.score(prompts, [Answer("", ended=False)] * len(prompts), columns=columns)
        for name in scorer.named_columns:
            if empty := sum(own.get(name) is None for own in columns):
                then = "gets None for" if part in functions else "gives no score to"
                warnings.append(
                    f'{empty:,} of {len(prompts):,} prompts have nothing in the column "{name}". '
                    f'The scorer "{scorer.name}" {then} those.'
                )
    return warnings
