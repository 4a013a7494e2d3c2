"""Saving a run's model for use elsewhere, with a card that says where it came from and how it fared."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab import drafts
from lab.analysis.lineage import card
from lab.analysis.lineage.graph import ORIGIN_FILE, lineage, reward_run
from lab.analysis.verdicts.matchup import sentence
from lab.analysis.verdicts.result import result_of
from lab.errors import LabError
from lab.load import answer_tokens, locate
from lab.runs.folder import RunFolder, find
from lab.runs.identity import entrant_key
from lab.runs.sources import resolve_model, split_strength
from lab.store import comparisons
from lab.store.database import Database
from lab.workflows.evaluate import reports


def save(db: Database, model: str, directory: str | os.PathLike[str], adapter: bool = False) -> Path:
    """The folder appears only when it is whole, and has given the run's own outputs."""
    name, strength = split_strength(model)
    run, target = find(db.root, name), Path(directory).expanduser().resolve()
    spec = run.spec()
    resolve_model(db.root, model)
    drafts.sweep(target)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise LabError(f"{target} is not an empty folder. Choose a new one, so that nothing is overwritten.")
    if target.is_relative_to(db.root / "runs"):
        raise LabError(f"{target} is among the workspace's runs. Choose a folder elsewhere.")
    if adapter and spec.stage == "reward":
        raise LabError("A reward model needs its own config beside its weights. Save it without --adapter.")
    if adapter and not run.adapter.is_dir():
        raise LabError(f"{name} trained all weights, so it has no adapter. Save it without --adapter.")
    source = Path(locate(db.root, model))
    base = locate(db.root, spec.model or "") if adapter else None
    from lab.models import blend, export, loading

    with _drafting(target) as draft, loading.pinned(spec.commits):
        if base:
            export.copy_adapter(source, run.adapter, base, draft)
            if strength is not None:
                blend.scale_adapter(draft, strength / (run.strength() or 1))
        else:
            export.copy_model(source, draft)
        if spec.stage == "reward":
            export.check_scorer(source, draft)
            usage = card.Usage("score", *export.scorer_input(draft))
        else:
            export.check_language_model(source, draft, base)
            form, limit = "chat" if export.has_template(draft) else "text", answer_tokens(db.root, [model])
            usage = card.Usage("adapter" if base else "write", form, max_new_tokens=limit)
        graph = lineage(run)
        if strength is not None:
            graph.runs[-1].config["strength"] = strength
        (draft / ORIGIN_FILE).write_text(json.dumps(card.origin(graph), indent=1), encoding="utf-8")
        (draft / "README.md").write_text(
            card.card(graph, usage, list(_verdicts(db, run, source))), encoding="utf-8"
        )
    return target


def _verdicts(db: Database, run: RunFolder, source: Path) -> Iterator[card.Finding]:
    """Every one that there is, so that the card cannot show only the wins."""
    for setup in comparisons.every(db):
        keys = [entrant.key for entrant in setup.entrants]
        own = entrant_key(str(source), setup.sampling, setup.system)
        if own not in keys:
            continue
        index = keys.index(own)
        result = result_of(db, setup, [index, *(other for other in range(len(keys)) if other != index)])
        if judged := [matchup for matchup in result.matchups[: len(keys) - 1] if matchup.prompts]:
            said = " ".join(sentence(matchup, setup.scorer) for matchup in judged)
            yield card.Finding(
                setup.dataset,
                f"{said} {result.decision.reason}",
                [*result.warnings, *setup.caveats.notes],
                result.checked,
            )
    for report in reports(db):
        measured = reward_run(db.root, report.scorer)
        if measured and measured.name == run.name:
            yield card.Finding(report.dataset, report.sentence, report.warnings)


@contextmanager
def _drafting(target: Path) -> Iterator[Path]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # An empty folder that exists may be the working folder or a mount, so it is filled, not replaced.
        with drafts.scratch_in(target if target.is_dir() else target.parent) as scratch:
            (draft := scratch / target.name).mkdir()
            yield draft
            if target.is_dir():
                for path in draft.iterdir():
                    path.rename(target / path.name)
            else:
                draft.rename(target)
    except OSError as error:
        raise LabError(f"Cannot save to {target}: {error}. Check the folder and its free space.") from error
