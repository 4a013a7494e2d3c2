"""lab round."""

from typing import Annotated

import typer

from lab.cli.shared import Commands, MaxNewTokens, open_workspace, report
from lab.cli.training import Settings
from lab.config.parse import assignments
from lab.errors import LabError

app = Commands()


@app.command("round")
def advance(
    dataset: Annotated[str, typer.Argument(help="The dataset whose prompts are answered and rated.")],
    settings: Settings = None,
    model: Annotated[
        str | None, typer.Option(help="The model to improve. Default: one that suits this machine.")
    ] = None,
    votes: Annotated[
        int | None,
        typer.Option(help="How many votes to ask for, or 0 to learn from what is there. Default: 40."),
    ] = None,
    scorer: Annotated[str | None, typer.Option(help='Have a scorer vote. "" for people.')] = None,
    selector: Annotated[
        str | None, typer.Option(help="What picks the pairs: informative, gap, random or python:FILE.py:F.")
    ] = None,
    guided: Annotated[
        bool | None,
        typer.Option(help="Write some candidates with the guidelines and edits. Default: yes."),
    ] = None,
    also: Annotated[
        list[str] | None, typer.Option(help='A model or an endpoint that adds candidates. "" for none.')
    ] = None,
    max_new_tokens: MaxNewTokens = None,
    candidates: Annotated[
        int | None, typer.Option(help="Samples of each prompt for the judge to label. Default: 4 to 12.")
    ] = None,
    now: Annotated[bool, typer.Option("--now", help="Train on the votes so far.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="End the open round, and keep its votes.")] = False,
) -> None:
    """Ask for votes, learn from all that the team has said, and report. Run it again to carry on.

    Options that you leave out keep their values from the last round. Give --scorer or --votes 0 each time.
    """
    options = {
        "model": model,
        "votes": votes,
        "scorer": scorer,
        "selector": selector,
        "guided": guided,
        "also": also and list(filter(None, also)),
        "max_new_tokens": max_new_tokens,
        "candidates": candidates,
        "now": now,
        "cancel": cancel,
    }
    training = assignments(settings or [])
    for key in training.keys() & {*options, "progress", "self"}:
        raise LabError(f"{key} is not one of DPO's settings. See the options with: lab round --help")
    one = open_workspace().dataset(dataset).round(**options, **training)  # type: ignore[arg-type]
    document = one.to_dict()
    if one.state == "rating":
        advice = f"Vote in the rating app, which lab up starts. Then carry on with: lab round {dataset}"
    else:
        advice = f"Start the next with: lab round {dataset}"
        if run := one.best or one.run:
            advice += f"\nOr get a verdict: lab compare {run.name} {one.model} --dataset {dataset}"
    report(document, one.sentence, *one.notes, advice)
