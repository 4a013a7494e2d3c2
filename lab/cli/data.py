"""lab import, lab export and lab backup."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TextIO

import typer

from lab.cli.shared import JsonOption, WorkspaceOption, open_workspace, report, tell
from lab.errors import LabError
from lab.names import workspace_root
from lab.progress import showing

if TYPE_CHECKING:
    from lab.api.services.data import Preview, Skipped

app = typer.Typer()

_LISTED = 20


@app.command("import")
def import_(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A file, a saved dataset's folder, a hub dataset id, or - for standard input.",
        ),
    ],
    dataset: Annotated[str, typer.Option(help="The dataset to add to. It is made if needed.")],
    split: Annotated[
        Literal["train", "test"] | None,
        typer.Option(help="The split for every row. Default: as the file says, else 20% test."),
    ] = None,
    kind: Annotated[
        Literal["prompts", "text"] | None,
        typer.Option("--as", help="Take only the prompts, or read plain text for pretraining."),
    ] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="ROLE=COLUMN",
            help="A column's role: prompt, chosen, rejected, a, b, winner, response, label, system, rater, "
            "split or text. Repeat prompt to join columns, and winner for one column per rater.",
        ),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="A text file's encoding, such as cp1251. Default: detected.")
    ] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Show how the first rows would be read, and add nothing.")
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add prompts, preferences, demonstrations or text to a dataset. The layout is detected."""
    from lab.api.services import data

    source, columns = sys.stdin.buffer if file == "-" else file, data.parse_map(mapping or [])
    if preview:
        shown = data.preview(source, kind=kind, columns=columns, encoding=encoding)
        report(as_json, asdict(shown), *_described(shown))
        return
    opened = open_workspace(workspace)
    imported = opened.import_file(source, dataset, split=split, kind=kind, map=columns, encoding=encoding)
    result = imported.last_import
    assert result
    rejected = [skipped for skipped in result.skipped if skipped.reason != data.ALREADY_THERE]
    report(as_json, asdict(result) if as_json else None, result.sentence, *_listed(rejected), *result.notes)


@app.command()
def export(
    dataset: Annotated[str, typer.Argument(help="The dataset.")],
    kind: Annotated[
        Literal["pairs", "unpaired", "sft", "votes"],
        typer.Option("--as", help="TRL's pairs, unpaired or SFT rows, or every vote in full."),
    ] = "pairs",
    split: Annotated[Literal["train", "test"] | None, typer.Option(help="Default: both.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .jsonl, .json, .parquet, .csv or .tsv file. Default: JSON Lines on standard output."
        ),
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a dataset out. With --json and no --out, the rows are printed as one JSON list."""
    from lab.api.services.data import DataService

    service = DataService(open_workspace(workspace))
    if out and str(out) != "-":
        rows = service.export(dataset, kind, out, split)
        document = {"dataset": dataset, "format": kind, "rows": rows, "out": str(out)}
        report(as_json, document, f"Wrote {rows:,} row{'s' * (rows != 1)} to {out}.")
    else:
        with _standard_output() as stream:
            rows = service.export(dataset, kind, stream, split, as_list=as_json)
    if not rows:
        tell(f'"{dataset}" has nothing to export as {kind}. Rate some responses, or import votes, first.')


@app.command()
def backup(
    target: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the workspace, runs included. It is safe while people vote and runs train."""
    from lab.api.services.data import DataService

    root = workspace_root(workspace)
    if not (root / "lab.db").is_file():
        raise LabError(f"There is no workspace at {root}. Name one with --workspace.")
    with showing() as progress:
        made = DataService(open_workspace(root)).backup(target, progress)
    report(
        as_json,
        {"path": str(made.path), "runs": made.runs, "bytes": made.size},
        f"Copied the database and {made.runs} run{'s' * (made.runs != 1)} ({made.size / 1e6:,.1f} MB).",
        f"Open the copy with: lab up --workspace {made.path}",
    )


def _listed(skipped: "Sequence[Skipped]") -> list[str]:
    lines = [f"  row {item.row}: {item.reason}" for item in skipped[:_LISTED]]
    more = len(skipped) - _LISTED
    return [*lines, f"  and {more:,} more, which --json lists."] if more > 0 else lines


def _described(preview: "Preview") -> Iterator[str]:
    yield f"{'The first ' * preview.more}{preview.rows:,} rows read as {preview.format}. Nothing was added."
    yield "Columns: " + ", ".join(f"{role} = {' + '.join(names)}" for role, names in preview.roles.items())
    for example in preview.examples:
        yield f"\nrow {example.row}: {example.prompt!r}"
        yield from (f"  {number}. {text!r}" for number, text in enumerate(example.responses, 1))
        if example.judgement:
            yield f"  {example.judgement}"
    if preview.skipped:
        yield "\nTo be skipped:"
    yield from _listed(preview.skipped)
    yield from preview.notes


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
