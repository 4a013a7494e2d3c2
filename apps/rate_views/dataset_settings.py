"""The Data tab's lower half: how a dataset is answered, rated and checked for harm, and what is in it."""

import json
from pathlib import Path
from typing import Any

import gradio as gr

from lab import LabError, Workspace
from lab.analysis.checks.harm import RULES
from lab.api.services.datasets import DatasetService
from rate_views.dataset_contents import DatasetContents
from rate_views.widgets import PAGE, dataset_picker, explained, failure, needed, on, panel, parts

# Settings that are typed and not yet saved stay in the browser, by dataset. Gradio's input event misses
# text that arrives with no key press, and its change event also follows the server, hence the test of focus.
_KEEP = f"""async (name, ...values) => {{
    if (document.activeElement.closest('.setting')) {PAGE}.remember(`unsaved.${{name}}`, values);
}}"""
_FORGET = f"""async (name, said) => {{
    if (said.includes('notice good')) {PAGE}.remember(`unsaved.${{name}}`, null);
}}"""
_ANNOUNCE = "(name) => { document.dispatchEvent(new CustomEvent('lab-dataset', { detail: name })) }"
_UNSAVED = json.dumps(str(parts.notice("warn", "Not saved yet.")))
_RESTORE = f"""async (name, ...stored) => {{
    const typed = {PAGE}.recall(`unsaved.${{name}}`, stored);
    return [...typed, String(typed) === String(stored) ? "" : {_UNSAVED}];
}}"""


class DatasetSettings:
    def __init__(self, workspace: Workspace, tab: gr.Tab) -> None:
        self._workspace, self._service = workspace, DatasetService(workspace)
        panel(parts.heading("A dataset's settings"))
        with gr.Row():
            with gr.Column(scale=1, min_width=340):
                dataset = self.dataset = dataset_picker(workspace, tab)
                overlap = gr.Number(
                    1, label="Overlap", info="People who judge each pair. 2 or more shows agreement."
                )
                waived = gr.CheckboxGroup(
                    [(rule.title, name) for name, rule in RULES.items()],
                    label="Waived checks",
                    info="Checks for harm that your taste is meant to fail.",
                )
            with gr.Column(scale=2):
                guidelines = gr.Textbox(
                    label="Guidelines", info="Shown above every pair. Markdown works.", lines=5
                )
                system = gr.Textbox(
                    label="System prompt",
                    info="Used in generating, training, chat and comparisons, and saved with the model.",
                    lines=2,
                )
                with gr.Row():
                    save = gr.Button("Save", scale=0)
                    saved = panel()
                probes = panel()
                with gr.Row():
                    upload = gr.UploadButton("Upload probes", scale=0)
                    remove = gr.Button("Remove probes", scale=0)
        self.changed = DatasetContents(workspace).panel.submit
        """The event of a dataset's being renamed or deleted, or losing something."""
        dataset.change(None, dataset, js=_ANNOUNCE)
        on(self.changed, self.list_datasets, dataset, dataset, js=f"async () => {PAGE}.recall('dataset', '')")
        settings: list[Any] = [overlap, guidelines, system, waived]
        shown = [*settings, saved, probes]
        stored = on(
            [tab.select, dataset.change], self.show_settings, dataset, shown, trigger_mode="always_last"
        )
        stored.then(None, [dataset, *settings], [*settings, saved], js=_RESTORE)
        for field in settings:
            field.elem_classes = ["setting"]
            field.change(None, [dataset, *settings], js=_KEEP)
        on(save.click, explained(self.save_settings), [dataset, *settings], saved).then(
            None, [dataset, saved], js=_FORGET
        )
        on(upload.upload, self.set_probes, [dataset, upload], probes)
        on(remove.click, self.set_probes, dataset, probes)

    def list_datasets(self, wanted: str) -> Any:
        names = [dataset.name for dataset in self._workspace.datasets()]
        return gr.update(choices=names, value=wanted if wanted in names else None)

    def show_settings(self, name: str | None) -> tuple[Any, ...]:
        if info := self._service.settings(name):
            return info.overlap, info.guidelines, info.system, info.waived, "", self._probes(name)
        return 1, "", "", [], "", self._probes(name)

    def save_settings(
        self, name: str, overlap: float | None, guidelines: str, system: str, waived: list[str]
    ) -> str:
        if overlap not in range(1, 1001):
            raise LabError("The overlap must be a whole number of people, from 1 to 1,000.")
        dataset = self._workspace.dataset(needed(name, "Choose a dataset"))
        dataset.configure(guidelines=guidelines, overlap=int(overlap or 1), system=system, waive=waived)
        return parts.notice("good", "Saved. Raters see it with their next pair.")

    def set_probes(self, name: str, upload: str | None = None) -> str:
        try:
            dataset = self._workspace.dataset(needed(name, "Choose a dataset"))
            if upload:
                with Path(upload).open("rb") as file:
                    dataset.configure(probes=file)
            else:
                dataset.configure(probes="")
        except Exception as error:
            return self._probes(name) + failure(error)
        return self._probes(name)

    def _probes(self, name: str | None) -> str:
        info = self._service.settings(name)
        return str(parts.probes(info.probes if info else []))
