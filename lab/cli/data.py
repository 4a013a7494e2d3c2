"""lab export and lab backup."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, TextIO

import typer

from lab.cli.shared import Commands, common, open_workspace, report, tell
from lab.errors import LabError
from lab.names import workspace_root
from lab.progress import counted, showing

app = Commands()

_FILL_IN = (
    "Under winner, put a, b, tie or both bad, and under rater, a name. Then: lab import {} --dataset {}"
)
_WHEN_EMPTY = {
    "prompts": "Import some first.",
    "responses": "Generate or import some first.",
    "sheet": "No pair of responses to a train prompt needs a vote. Generate more, or raise the overlap.",
}


@app.command()
def export(
    dataset: Annotated[str, typer.Argument(help="The dataset.")],
    kind: Annotated[
        Literal["pairs", "unpaired", "sft", "votes", "prompts", "responses", "sheet"],
        typer.Option(
            "--as",
            help="TRL's pairs, unpaired or SFT rows; every vote in full; prompts or responses with their "
            "columns; or a sheet of the pairs that need a vote, for rating in a spreadsheet.",
        ),
    ] = "pairs",
    split: Annotated[
        Literal["train", "test", "all"] | None,
        typer.Option(help="Which prompts. Default: all for votes and responses, and train for the rest."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .jsonl, .json, .parquet, .csv or .tsv file. Default: JSON Lines on standard output."
        ),
    ] = None,
    exclude_rater: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave out this rater's votes. Repeatable.")
    ] = None,
) -> None:
    """Write a dataset out. With --json and no --out, the rows are printed as one JSON list."""
    from lab.api.services.datasets import DatasetService

    service = DatasetService(open_workspace())
    write = partial(service.export, dataset, kind, split=split, exclude_raters=exclude_rater or ())
    if out and str(out) != "-":
        rows = write(out)
        document = {"dataset": dataset, "format": kind, "rows": rows, "out": str(out)}
        advice = [_FILL_IN.format(out, dataset)] if kind == "sheet" and rows else []
        report(document, f"Wrote {counted(rows, 'row')} to {out}.", *advice)
    else:
        with _standard_output() as stream:
            rows = write(stream, as_list=common.get().as_json)
    if not split and service.leaves_out_test_prompts(dataset, kind):
        tell("Test prompts were left out, so that nothing is trained on them. To get them, add --split all.")
    elif not rows:
        lack = _WHEN_EMPTY.get(kind, "Rate some responses, or import votes, first.")
        tell(f'"{dataset}" has nothing to export as {kind}. {lack}')


@app.command()
def backup(target: Annotated[Path, typer.Argument(help="A new or empty folder.")]) -> None:
    """Copy the workspace, runs included. It is safe while people vote and runs train."""
    from lab.api.services.datasets import DatasetService

    root = workspace_root(common.get().workspace)
    if not (root / "lab.db").is_file():
        raise LabError(f"There is no workspace at {root}. Name one with --workspace.")
    with showing() as progress:
        made = DatasetService(open_workspace()).backup(target, progress)
    report(
        {"path": str(made.path), "runs": made.runs, "bytes": made.size},
        f"Copied the database and {counted(made.runs, 'run')} ({made.size / 1e6:,.1f} MB).",
        f"Open the copy with: lab up --workspace {made.path}",
    )


@contextmanager
def _standard_output() -> Iterator[TextIO]:
    """In UTF-8 whatever the locale, and quiet when a reader such as `head` leaves early."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None
