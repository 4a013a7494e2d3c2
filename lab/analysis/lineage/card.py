"""The model card and the lineage file of a saved model. They are for sharing, so they name no rater."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lab.analysis.lineage.graph import Lineage, shareable_settings, short_name, teachers
from lab.analysis.lineage.licence import licence_of
from lab.analysis.report import render
from lab.analysis.verdicts.criteria import CriterionResult
from lab.analysis.verdicts.result import Result
from lab.config.export import Export
from lab.config.sampling import Sampling
from lab.store.comparisons import Checked


@dataclass(frozen=True)
class Usage:
    """What the card's example has to show."""

    task: Literal["write", "score"]
    form: str
    """How the model reads a prompt: "chat", plain "text", or with its answer as a "pair"."""
    end: str | None = None
    """The token at which a causal reward model is read."""
    sampling: Sampling | None = None
    judged: bool = False
    """Whether the sampling settings are a verdict's."""
    system: str = ""


@dataclass(frozen=True)
class Finding:
    dataset: str
    sentence: str
    details: list[str]
    checked: Checked | None = None
    by_people: bool = False
    criteria: Sequence[CriterionResult] = ()


@dataclass(frozen=True)
class Purpose:
    """What a model is for, and whose terms it may be under."""

    dataset: str | None
    guidelines: str
    base: str | None
    licence: str | None


def people_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda one: not one.by_people)


def finding(result: Result) -> Finding:
    """An arena is a finding of its own, so a scorer's does not repeat it."""
    details = [*replace(result, by_people=[]).sentences, *result.warnings, *result.setup.caveats.notes]
    setup, reason = result.setup, result.decision.reason
    return Finding(setup.dataset, reason, details, result.checked, not setup.scorer, result.criteria)


def card(
    graph: Lineage,
    export: Export,
    usage: Usage,
    findings: Sequence[Finding],
    notes: Sequence[str],
    guidelines: str = "",
) -> str:
    runs = {run.name: run for run in graph.runs}
    run = first = graph.runs[-1]
    while first.model in runs:
        first = runs.pop(first.model)
    on_hub = first.model and "/" in first.model and not Path(first.model).is_absolute()
    # The hub loads an adapter on its `base_model`, so an earlier ancestor must not be named there.
    base = first.model if on_hub and (first is run or not export.adapter) else None
    licence = first.model and licence_of(first.model, first.commits.get(first.model))
    purpose = Purpose(run.dataset, guidelines.strip(), first.model and short_name(first.model), licence)
    shown = {"export": export, "usage": usage, "findings": people_first(findings), "notes": notes}
    return render("card.md", run=run, runs=graph.runs, hub_base=base, purpose=purpose, **shown)


def origin(graph: Lineage) -> dict[str, Any]:
    return {
        "runs": [
            {
                "name": run.name,
                "created": run.created,
                "stage": run.stage,
                "model": run.model and short_name(run.model),
                "dataset": run.dataset,
                "data_hash": run.data.hash,
                "taught_by": teachers(run),
                "config": shareable_settings(run),
                "versions": run.versions,
            }
            for run in graph.runs
        ]
    }
