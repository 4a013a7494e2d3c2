"""lab prompt."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from lab.cli.shared import Commands, open_workspace, report, table

app = Commands()


@app.command()
def prompt(
    dataset: Annotated[str, typer.Argument(help="The dataset whose guidelines, edits and votes are used.")],
    model: Annotated[
        str | None, typer.Option(help="Any chat model or endpoint. Default: the dataset's deployed model.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What to register it as. Default: DATASET-prompt.")] = None,
    system: Annotated[
        str, typer.Option(help="A system prompt to start from, in place of the one that the prompts have.")
    ] = "",
    preview: Annotated[bool, typer.Option("--preview", help="Say what it would cost, and stop.")] = False,
    **sampling: Any,
) -> None:
    """Find a system prompt and examples that make a model answer as you want, with no training."""
    workspace = open_workspace()
    if preview:
        from lab.api.services.prompts import Prompts

        cost = Prompts(workspace).cost(dataset, model, system, sampling)
        report(asdict(cost), cost.sentence)
        return
    data = workspace.dataset(dataset)
    found = data.prompt(model, name=name, system=system, **sampling)
    document = found.to_dict()
    rows = (
        (one["prompt"], one["answers"], f"{one['passed']:.0%}", f"{one['score']:.2f}")
        for one in document["tried"]
    )
    report(
        document,
        table(["The model with", "Answers", "Passed", "Score"], rows),
        "",
        found.sentence,
        f"Test it with: lab compare {found.name} {'' if data.deployed else 'MODEL '}--dataset {dataset}",
        f"Save it with: lab save {found.name} DIR",
    )
