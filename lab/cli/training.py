"""Commands that start runs: train, clone, sweep and pipeline."""

from pathlib import Path
from typing import Annotated, Any

import typer

import lab
from lab.cli.runs import DetachOption, follow, listing, wait_and_print
from lab.cli.shared import Commands, open_workspace, report, table, tell
from lab.config.parse import assignments, read_yaml, value_of
from lab.config.stages import STAGES
from lab.errors import LabError, RunFailed

app = Commands()

_LISTS = ("devices", "exclude_raters", "stop_on", "report_to")
"""In a sweep, a comma in one of these makes a list, not a grid."""
StageArgument = Annotated[str, typer.Argument(help=f"One of {', '.join(STAGES)}.")]
Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as learning_rate=1e-4.")
]
ModelOption = Annotated[
    str | None, typer.Option(help="A run, a folder or a hub id. Default: one that suits this machine.")
]
DatasetOption = Annotated[str | None, typer.Option(help="The dataset to learn from.")]
NameOption = Annotated[str | None, typer.Option(help="The name of the run, and of the model that it makes.")]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Settings in YAML. The command line wins.")
]


@app.command()
def train(
    stage: StageArgument,
    settings: Settings = None,
    model: ModelOption = None,
    dataset: DatasetOption = None,
    name: NameOption = None,
    config: ConfigOption = None,
    detach: DetachOption = False,
) -> None:
    """Train one stage in a process of its own. With no --model, pretraining starts from scratch."""
    from lab.api.services.monitor import info_of

    given = _arguments(stage, config, assignments(settings or []), model=model, dataset=dataset, name=name)
    run = open_workspace().train(stage, **given)
    for warning in info_of(run).spec.data.warnings:
        tell(f"Warning: {warning}")
    wait_and_print(run, detach=detach)


@app.command()
def clone(
    source: Annotated[str, typer.Argument(metavar="RUN", help="The run to copy the settings of.")],
    settings: Settings = None,
    name: NameOption = None,
    detach: DetachOption = False,
) -> None:
    """Start a run like another, with changes."""
    changes = _as_text({**assignments(settings or []), **({"name": name} if name else {})})
    wait_and_print(open_workspace().run(source).clone(**changes), detach=detach)


@app.command()
def sweep(
    stage: StageArgument,
    settings: Annotated[
        list[str],
        typer.Argument(metavar="KEY=VALUE[,VALUE]...", help="Such as learning_rate=1e-4,5e-4 beta=0.1,0.3."),
    ],
    model: ModelOption = None,
    dataset: DatasetOption = None,
    name: Annotated[str | None, typer.Option(help="The runs are called NAME-1, NAME-2 and so on.")] = None,
    config: ConfigOption = None,
    by: Annotated[
        str | None, typer.Option(help="The metric to rank by. Default: one that suits the stage.")
    ] = None,
    detach: DetachOption = False,
) -> None:
    """Queue a run for each combination of values, and rank them. Run again, it keeps the finished ones."""
    from lab.api.pipeline import ranked

    values = assignments(settings)
    listed = {k: v for k, v in values.items() if isinstance(v, str) and "," in v and k not in _LISTS}
    grid = {key: [value_of(part) for part in text.split(",")] for key, text in listed.items()}
    fixed = {key: value for key, value in values.items() if key not in grid}
    given = _arguments(stage, config, fixed, model=model, dataset=dataset, name=name)
    runs = open_workspace().sweep(stage, grid, **given)
    if not detach:
        follow(runs)
    metric, runs = ranked(runs, by)
    tried = {run.name: {key: run.config.get(key, run.to_dict()["model"]) for key in grid} for run in runs}
    rows = ((run.name, *tried[run.name].values(), run.status, run.summary.get(metric)) for run in runs)
    document = {"metric": metric, "runs": [{**run.to_dict(), "settings": tried[run.name]} for run in runs]}
    report(document, table(["Run", *grid, "Status", metric], rows))
    _raise_first_failure(runs)


@app.command()
def pipeline(
    file: Annotated[
        str, typer.Argument(help="A YAML file, or a recipe: from-nothing, rlhf or right-answers.")
    ],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="For every stage, such as dataset=D.")
    ] = None,
    detach: DetachOption = False,
) -> None:
    """Run stages one after another. Run again, it skips those that finished and resumes the rest."""
    runs = open_workspace().pipeline(file, **_as_text(assignments(settings or [])))
    if not detach:
        follow(runs)
    report({"runs": [run.to_dict() for run in runs]}, listing(runs))
    _raise_first_failure(runs)


def _arguments(
    stage: str, config: Path | None, settings: dict[str, Any], **flags: str | None
) -> dict[str, Any]:
    given = {**(read_yaml(config) if config else {}), **settings}
    given |= {flag: value for flag, value in flags.items() if value is not None}
    if (other := given.pop("stage", stage)) != stage:
        raise LabError(f"The settings are for the stage {other}, and the command names {stage}.")
    if given.get("dataset") is None:
        raise LabError("Say what to train on, with --dataset D.")
    return _as_text(given)


def _as_text(given: dict[str, Any]) -> dict[str, Any]:
    """A name such as 2026 is read from YAML as a number."""
    return given | {
        key: str(given[key]) for key in ("model", "dataset", "name") if given.get(key) is not None
    }


def _raise_first_failure(runs: "list[lab.Run]") -> None:
    for run in runs:
        if run.status == "failed":
            raise RunFailed(f'The run "{run.name}" failed. {run.error}')
