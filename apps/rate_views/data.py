"""The Data tab: import a file after seeing how it will be read."""

import re
from pathlib import Path
from typing import Any

import gradio as gr

from lab import Workspace
from lab.api.services.data import ROLES, DataService, parse_map, preview
from lab.names import is_name
from lab.types import Progress
from rate_views.dataset_settings import DatasetSettings
from rate_views.tasks import TaskPanel
from rate_views.widgets import explained, keep_typed, needed, on, panel, parts

_KINDS = [("Detect", ""), ("Prompts only", "prompts"), ("Plain text", "text")]
_SPLITS = [("20% to test", ""), ("All train", "train"), ("All test", "test")]
_ENCODINGS = [
    ("Detect", ""),
    ("UTF-8", "utf-8"),
    ("Western (cp1252)", "cp1252"),
    ("Central European (cp1250)", "cp1250"),
    ("Cyrillic (cp1251)", "cp1251"),
    ("Greek (cp1253)", "cp1253"),
    ("Turkish (cp1254)", "cp1254"),
]
_NEXT_STEPS = {"generate": "Generate responses", "rate": "Rate", "train": "Train"}
_FORMATS = "CSV, TSV, Excel, JSON, JSON Lines, Parquet or text, also gzipped. You see a preview first."


class DataTab:
    def __init__(self, workspace: Workspace, tab: gr.Tab) -> None:
        self._workspace = workspace
        self._service = DataService(workspace)
        with gr.Row():
            with gr.Column(scale=1, min_width=340):
                upload = gr.File(label="File to import", show_label=False, height=150)
                name = gr.Textbox(
                    label="Add it to the dataset", placeholder="A new name or an old one", max_lines=1
                )
                with gr.Accordion("How to read it", open=False):
                    with gr.Row():
                        kind = gr.Dropdown(_KINDS, value="", label="Read as", min_width=130)
                        split = gr.Dropdown(_SPLITS, value="", label="Split", min_width=130)
                    encoding = gr.Dropdown(
                        _ENCODINGS,
                        value="",
                        label="Encoding",
                        info="Pick one, or type its name.",
                        allow_custom_value=True,
                    )
                    roles = (
                        f"One ROLE=COLUMN per line, where detection needs help. Roles: {', '.join(ROLES)}."
                    )
                    mapping = gr.Textbox(label="Columns", info=roles, placeholder="prompt=question", lines=3)
                begin = gr.Button("Import", variant="primary")
            with gr.Column(scale=2):
                task = self._task = TaskPanel(tab, "Stopped. Nothing was imported.")
                shown = panel()
        dataset = DatasetSettings(workspace, tab).dataset
        on(upload.upload, suggest_name, [upload, name], name)
        keep_typed(tab, name=name, mapping=mapping)
        task.cleared_by(upload.upload)
        changes = [tab.select, upload.change, kind.input, split.input, encoding.change, mapping.change]
        on(
            changes,
            explained(self.preview),
            [upload, kind, encoding, mapping, split],
            shown,
            trigger_mode="always_last",
        )
        imported = task.started_by(begin, self.import_file, [upload, name, kind, split, encoding, mapping])
        imported.then(
            self.after_import,
            name,
            [dataset, upload, name, kind, split, encoding, mapping],
            show_progress="hidden",
        )

    def preview(self, upload: str | None, kind: str, encoding: str, mapping: str, split: str) -> str:
        if not upload:
            invitation = parts.empty("Bring your prompts, pairs or text", _FORMATS)
            return parts.stack([invitation, parts.dataset_table(self._workspace.datasets())])
        columns = parse_map((mapping or "").splitlines())
        with Path(upload).open("rb") as file:  # An open file, since a name could be taken for a hub id.
            return parts.preview(preview(file, kind=kind or None, columns=columns, encoding=encoding), split)

    def import_file(
        self,
        progress: Progress,
        upload: str | None,
        name: str,
        kind: str,
        split: Any,
        encoding: str,
        mapping: str,
    ) -> str:
        with Path(needed(upload, "Upload a file")).open("rb") as file:
            dataset = self._workspace.import_file(
                file,
                needed(name, "Name the dataset").strip(),
                split=split or None,
                kind=kind or None,
                map=parse_map((mapping or "").splitlines()),
                encoding=encoding,
                progress=progress,
            )
        step = self._service.next_step(dataset.name)
        return parts.imported(dataset.last_import, split, step, _NEXT_STEPS[step])

    def after_import(self, name: str) -> Any:
        """Make the form ready for another file, or after a failure, leave it to be put right."""
        if not self._task.succeeded:
            return gr.skip()
        names = [dataset.name for dataset in self._workspace.datasets()]
        return gr.update(choices=names, value=name.strip()), None, "", "", "", "", ""


def suggest_name(upload: str, name: str) -> str:
    stem = re.sub(r"[^\w-]+", "-", Path(upload).name.partition(".")[0]).strip("-")[:60]
    return name or (stem if is_name(stem) else "")
