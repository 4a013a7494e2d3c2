"""lab save."""

from pathlib import Path
from typing import Annotated

import typer

from lab.cli.shared import JsonOption, WorkspaceOption, open_workspace, report
from lab.config.parse import value_of

app = typer.Typer()


@app.command()
def save(
    name: Annotated[str, typer.Argument(help="The run, or RUN@STRENGTH.")],
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    adapter: Annotated[
        bool, typer.Option("--adapter", help="Save the LoRA adapter instead of the merged model.")
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run's model, tokenizer and model card, and check that plain transformers loads the same."""
    run, at, strength = name.partition("@")
    path = (
        open_workspace(workspace)
        .run(run)
        .save(directory, adapter=adapter, strength=value_of(strength or "?") if at else None)
    )
    report(
        as_json,
        {"name": name, "path": str(path), "adapter": adapter},
        f"Saved {'the adapter of ' * adapter}{name} to {path}. Reloaded, it gives the same outputs.",
    )
