"""The rivals that a comparison gets without being told, and the models of one that is carried on."""

from collections.abc import Sequence

from lab.analysis.lineage.graph import run_behind, starts
from lab.errors import LabError, Remedy
from lab.inference import references
from lab.inference.references import ModelRef
from lab.load import deployed_of
from lab.store import comparisons, datasets, registry
from lab.store.comparisons import Setup
from lab.store.database import Database


def deployed_rival(db: Database, dataset: datasets.Settings, model: ModelRef) -> ModelRef:
    """What a model that is named alone has to beat."""
    if not (deployed := deployed_of(db, dataset)):
        raise LabError(
            "A comparison takes two or more models, such as a run and the model that it started from.",
            Remedy("Or say what you run today", "configure", f"{dataset.name} --deployed MODEL"),
        )
    if deployed.source == model.source:
        raise LabError(f"{model.name} is what you run today. Name another model to compare it with.")
    return deployed


def found_prompt(
    db: Database, dataset: datasets.Settings, models: Sequence[ModelRef], name: str | None
) -> ModelRef | None:
    """The newest prompt that was found for a model that the first was trained from, or is compared with.

    It is never on an endpoint that nobody named, and a comparison that exists gains no model.
    """
    first, *others = models
    names = registry.found_for(db, dataset.id)
    run = run_behind(db.root, first.spec) if first.is_local else None
    if not run or any(model.name in names for model in models):
        return None
    for earlier in (setup for setup in comparisons.every(db) if setup.name == name):
        names = [one for one in names if any(entrant.name == one for entrant in earlier.entrants)]
    entries, specs = registry.entries(db, "model"), {*starts(run), *(model.spec for model in others)}
    usable = (one for one in names if entries[one].has_prompt and entries[one].spec in specs)
    return next((references.resolve(db, one) for one in usable), None)


def models_of(db: Database, setup: Setup) -> list[ModelRef]:
    """Those that were named, without the one under the guidelines."""
    try:
        return [references.resolve(db, one.asked or one.name) for one in setup.entrants if not one.guided]
    except LabError as error:
        raise LabError(
            f'The comparison "{setup.name}" cannot find all of its models. {error.problem}',
            Remedy("Name them again", "compare", f"MODELS --dataset {setup.dataset} --name {setup.name}"),
        ) from None
