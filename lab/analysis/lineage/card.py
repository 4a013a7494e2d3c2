"""The model card and the lineage file of a saved model. They are for sharing, so they name no rater."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lab.analysis.lineage.graph import Lineage, shareable_settings, short_name, teachers
from lab.analysis.report import render
from lab.store.comparisons import Checked


@dataclass(frozen=True)
class Usage:
    """What the card's example has to show."""

    task: Literal["write", "adapter", "score"]
    form: str
    """How the model reads a prompt: "chat", plain "text", or with its answer as a "pair"."""
    end: str | None = None
    """The token at which a causal reward model is read."""
    max_new_tokens: int = 0


@dataclass(frozen=True)
class Finding:
    dataset: str
    sentence: str
    caveats: list[str]
    checked: Checked | None = None


def card(graph: Lineage, usage: Usage, findings: Sequence[Finding]) -> str:
    runs = {run.name: run for run in graph.runs}
    run = first = graph.runs[-1]
    while first.model in runs:
        first = runs.pop(first.model)
    on_hub = first.model and "/" in first.model and not Path(first.model).is_absolute()
    base = first.model if on_hub else None
    return render("card.md", run=run, runs=graph.runs, hub_base=base, usage=usage, findings=findings)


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
