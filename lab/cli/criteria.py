"""lab criteria and lab label."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from lab.cli.datasets import DatasetName
from lab.cli.shared import Commands, open_workspace, report, table
from lab.errors import LabError

if TYPE_CHECKING:
    from lab.analysis.criteria import CriteriaReport

app = Commands()


@app.command()
def criteria(
    dataset: DatasetName,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Make this proposal a criterion. Repeatable.")
    ] = None,
    ask: Annotated[bool, typer.Option(help="Whether the dataset's helper model may be called.")] = True,
) -> None:
    """Show each criterion's pass rate and agreement with people, and propose more criteria."""
    chosen = open_workspace().dataset(dataset)
    if accept:
        chosen.accept(*accept)
    found = chosen.criteria(ask=ask and not accept)
    report(
        found.to_dict(), *_standings(found), *_proposals(found), *(f"Note: {note}" for note in found.notes)
    )


@app.command()
def label(
    dataset: DatasetName,
    criterion: Annotated[str, typer.Argument(help="The name of a criterion that asks a question.")],
    yes: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="An answer that passes. Repeatable.")
    ] = None,
    no: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="An answer that fails. Repeatable.")
    ] = None,
    rater: Annotated[str, typer.Option(help="Whose labels these are.")] = "me",
) -> None:
    """Answer a criterion's question yourself, to test the helper. It lists the answers that are waiting."""
    chosen, yes, no = open_workspace().dataset(dataset), yes or [], no or []
    if both := set(yes) & set(no):
        raise LabError(f"Response {min(both)} is given after both --yes and --no.")
    agreement = chosen.label(criterion, dict.fromkeys(yes, True) | dict.fromkeys(no, False), rater=rater)
    waiting = [row for row in chosen.to_label().to_dict("records") if row["criterion"] == criterion]
    shown = (
        "Response {response_id}\n{prompt}\n\nAnswer: {answer}\n\n{question}\n".format(**row)
        for row in waiting
    )
    command = f"lab label {dataset} {shlex.quote(criterion)} --yes ID --no ID"
    advice = [f"Label them with: {command}"] if waiting else []
    report({"agreement": vars(agreement), "to_label": waiting}, *shown, agreement.sentence, *advice)


def _standings(found: "CriteriaReport") -> Iterator[str | Table]:
    from lab.analysis.criteria import COLUMNS

    yield found.sentence
    if not found.criteria:
        yield f"Set them with: lab configure {found.dataset} --criteria FILE"
        return
    yield ""
    yield table(COLUMNS, (one.figures for one in found.criteria))
    for one in found.criteria:
        if one.agreement:
            yield f"\n{one.name}: {one.agreement.sentence}"
            if one.agreement.needed:
                command = shlex.join(["lab", "label", found.dataset, one.name])
                yield f"Label them in the rating app, or with: {command}"


def _proposals(found: "CriteriaReport") -> Iterator[str | Table]:
    yield ""
    if not found.proposed:
        yield "Nothing new is proposed. More votes and edits would help, as would a helper with guidelines."
        return
    yield table(
        ["Proposed", "Rule", "Why"], ((one.criterion.name, one.rule, one.reason) for one in found.proposed)
    )
    first = shlex.quote(found.proposed[0].criterion.name)
    yield f"\nA proposal counts once you accept it, as in: lab criteria {found.dataset} --accept {first}"
