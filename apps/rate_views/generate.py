"""The Generate tab: responses to one typed prompt as they are written, or to a whole dataset."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from lab import Workspace
from lab.api.services.model_cache import ModelCache
from lab.api.services.playground import Playground, sampling_for
from lab.api.services.registry import ModelRef, Registry
from lab.config.sampling import Sampling
from lab.names import check_name
from lab.types import Answer, Progress, user_turn
from rate_views.answering import SAMPLING_FIELDS, on_model, sampling_inputs, sampling_of, warnings_of
from rate_views.tasks import TaskPanel
from rate_views.widgets import dataset_picker, keep_typed, needed, panel, parts, picker

MOST_RESPONSES = 8


class GenerateTab:
    def __init__(self, workspace: Workspace, cache: ModelCache, tab: gr.Tab) -> None:
        self._workspace, self._registry, self._cache = workspace, Registry(workspace), cache
        with gr.Row():
            with gr.Column(scale=1, min_width=340):
                model = picker("Model", "Choose one, or type a Hugging Face id.")
                dataset = dataset_picker(
                    workspace, tab, "Where responses go to be rated. Type a name for a new one.", new=True
                )
                count = gr.Slider(1, MOST_RESPONSES, 4, step=1, label="Responses per prompt", buttons=[])
                sampling = sampling_inputs()
                panel(
                    parts.heading(
                        "Fill the dataset", "Top each train prompt up to that many responses from this model."
                    )
                )
                fill = gr.Button("Fill the dataset")
                task = TaskPanel(
                    tab, "Stopped. The finished responses are kept. Fill the dataset again to carry on."
                )
            with gr.Column(scale=2):
                prompt = gr.Textbox(label="Prompt", lines=3, placeholder="Ask what your users would ask.")
                with gr.Row(equal_height=True):
                    keep = gr.Checkbox(
                        True, label="Add it to the dataset, to be rated", container=False, scale=2
                    )
                    write = gr.Button("Generate", variant="primary")
                shown = panel(
                    parts.empty("Try a prompt", "The model's responses appear here as they are written.")
                )
        settings = dict(zip(SAMPLING_FIELDS, sampling, strict=True))
        recalled = keep_typed(tab, model=model, prompt=prompt, keep=keep, count=count, **settings)
        recalled.then(self.list_models, model, model, show_progress="hidden")
        inputs = [model, dataset, count, *sampling]
        on_model([write.click, prompt.submit], self.generate, [prompt, keep, *inputs], shown)
        task.started_by(fill.click, self.fill, inputs)

    def list_models(self, chosen: str | None) -> Any:
        offered = self._registry.models(endpoints=True)
        return gr.update(choices=offered, value=chosen or offered[0])

    def generate(
        self, text: str, keep: bool, model: str, dataset: str, count: int, *values: float
    ) -> Iterator[str]:
        prompt, settings = user_turn(needed(text, "Type a prompt")), sampling_of(values)
        source = self._registry.model(needed(model, "Choose a model"))
        if keep:
            check_name("dataset", needed(dataset, "Name a dataset for the responses"))
        yield parts.working(f"Asking {model}", 0, 0, None)
        sampling = sampling_for([source], settings, Playground(self._workspace).reasons(dataset))
        engine = self._cache.engine(source, dataset)
        answers: list[Answer] = []
        for index in range(int(count)):
            answers.append(Answer(""))
            for answers[-1] in engine.stream(
                prompt, sampling.model_copy(update={"seed": sampling.seed + index})
            ):
                self._cache.give_way(source)
                yield parts.responses(answers, True)
        stored = [self._store(dataset, text, answers, source, sampling)] if keep else []
        yield parts.stack([*warnings_of(source), *stored, parts.responses(answers, False)])

    def fill(self, progress: Progress, model: str, dataset: str, count: int, *values: float) -> str:
        source = self._registry.model(needed(model, "Choose a model"))
        target = self._workspace.dataset(needed(dataset, "Choose a dataset"))
        target.generate(
            source, int(count), progress=self._cache.alone(progress, source), **sampling_of(values)
        )
        report = target.last_generation
        assert report
        done = ("good", report.sentence, "rate", "Rate them") if report.added else ("warn", report.sentence)
        advice = [parts.notice("warn", report.advice)] if report.advice else []
        return parts.stack([parts.notice(*done), *advice, parts.refusals(report.refused)])

    def _store(
        self, dataset: str, text: str, answers: list[Answer], source: ModelRef, sampling: Sampling
    ) -> str:
        added = Playground(self._workspace).keep(dataset, text, answers, source, sampling)
        if added is None:
            return parts.notice(
                "warn", f"This is one of the test prompts of {dataset}, so nothing was added."
            )
        if not added:
            return parts.notice(
                "warn", "The dataset already has these. Change the seed under Sampling for others."
            )
        return parts.notice("good", f"Added {added} of {len(answers)} to {dataset}.", "rate", "Rate")
