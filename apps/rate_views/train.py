"""The Train tab's form: choose a stage, see what it would learn from, and start it."""

import threading
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any

import gradio as gr

from lab import LabError, Workspace
from lab.config.presets import PRESETS
from lab.config.stages import STAGES, OnlineConfig
from lab.runs import devices, queue
from lab.runs.folder import folder_of
from lab.types import digest
from rate_views import settings
from rate_views.runs import RunsPanel
from rate_views.widgets import dataset_picker, explained, needed, on, panel, parts, picker

FROM_VOTES = "reward+ppo"
NO_MODEL = "(none: start from nothing)"
_LABELS = {"dpo": "DPO", FROM_VOTES: "Reward model, then PPO", "kto": "KTO", "sft": "Fine-tune (SFT)"}
_LABELS |= {"reward": "Reward model", "ppo": "PPO", "grpo": "GRPO", "pretrain": "Pretrain"}
# The last input stands for the settings form, which is plain HTML and is read as the event is sent.
_WITH_FORM = """(...inputs) => {
    const form = document.querySelector(`form.settings[data-stage="${inputs[0]}"]`);
    return inputs.with(9, JSON.stringify(Object.fromEntries(form ? new FormData(form) : [])));
}"""


@dataclass(frozen=True)
class Order:
    """The form's values, in the order of its inputs."""

    stage: str
    dataset: str
    model: str
    preset: str
    name: str
    devices: list[str]
    rewards: list[str]
    weights: str
    backbone: str
    form: str


class TrainTab:
    def __init__(self, workspace: Workspace, tab: gr.Tab) -> None:
        self._workspace = workspace
        self._starting = threading.Lock()
        self._named: dict[str, str] = {}
        with gr.Row():
            with gr.Column(scale=7):
                choices = [(_LABELS.get(name, name), name) for name in {**_LABELS, **STAGES}]
                stage = gr.Radio(
                    choices, value="dpo", label="What to train", info=_about("dpo"), elem_id="stages"
                )
                with gr.Row():
                    dataset = dataset_picker(workspace, tab, scale=2)
                    model = picker("Model to start from", scale=3)
                with gr.Row(visible=False) as rewarded:
                    rewards = picker(
                        "Reward",
                        "A scorer, or reward:ID for a classifier on the hub.",
                        multiselect=True,
                        scale=3,
                    )
                    weights = gr.Textbox(
                        label="Weights", info="With several rewards.", placeholder="1, 0.5", scale=1
                    )
                backbone = picker(
                    "Reward model to start from", "Leave it empty to use the model above.", visible=False
                )
                with gr.Row():
                    preset = gr.Dropdown(
                        list(PRESETS), value="balanced", label="Preset", scale=2, min_width=130
                    )
                    offered = [
                        (f"{device.label} ({device.name})", device.name) for device in devices.available()
                    ]
                    chosen = gr.Dropdown(
                        offered, value=[offered[0][1]], multiselect=True, label="Devices", scale=4
                    )
                    name = gr.Textbox(label="Name of the run", placeholder="Automatic", scale=3, max_lines=1)
                about_preset = panel(_about_preset("balanced"))
                with gr.Accordion("All settings", open=False):
                    edited = "element.addEventListener('change', () => trigger('input'))"
                    form = panel(self.show_form("dpo", "balanced"), js_on_load=edited)
                plan = panel()
                start = gr.Button("Start training", variant="primary")
                started = panel()
            with gr.Column(scale=5):
                runs = RunsPanel(workspace, tab)
        values = gr.Textbox(visible=False)
        order = [stage, dataset, model, preset, name, chosen, rewards, weights, backbone, values]
        on(
            [tab.select, stage.input],
            self.list_choices,
            [stage, model],
            [stage, model, rewarded, rewards, backbone],
        )
        on([stage.input, preset.input], self.show_form, [stage, preset], form)
        on(preset.input, _about_preset, preset, about_preset)
        changes = [tab.select, stage.input, dataset.change, preset.input, rewards.change, form.input]
        on(changes, explained(self.plan), order, plan, js=_WITH_FORM, trigger_mode="always_last")
        runs.refresh_after(on(start.click, explained(self.train), order, started, js=_WITH_FORM))

    def list_choices(self, stage: str, model: str | None) -> tuple:
        models = self._workspace._offered_models()
        if stage == "pretrain":
            models, model = [NO_MODEL, *models], NO_MODEL
        elif not model or model == NO_MODEL:
            model = models[0]
        return (
            gr.update(info=_about(stage)),
            gr.update(choices=models, value=model),
            gr.update(visible=_takes_reward(stage)),
            gr.update(choices=self._workspace._offered_scorers()),
            gr.update(choices=models, visible=stage == FROM_VOTES),
        )

    def show_form(self, stage: str, preset: str) -> str:
        return str(parts.settings(stage, settings.fields(_last_stage(stage), preset)))

    def plan(self, *values: Any) -> str:
        order = Order(*values)
        if not order.dataset:
            return parts.notice("warn", "There is no dataset to train on yet.", "data", "Import a file")
        if _takes_reward(order.stage) and not order.rewards:
            return parts.notice("busy", "Choose a reward to see what this run would use.")
        if order.stage == FROM_VOTES:
            return parts.plan(self._workspace._plan("reward", order.dataset, {}))
        return parts.plan(self._workspace._plan(order.stage, order.dataset, self._settings(order)))

    def train(self, *values: Any) -> str:
        order, workspace = Order(*values), self._workspace
        arguments = {"dataset": needed(order.dataset, "Choose a dataset"), **self._settings(order)}
        if order.model != NO_MODEL:
            arguments["model"] = workspace._check_offered_model(needed(order.model, "Choose a model"))
        with self._starting:
            name = order.name.strip() or self._name_for(order)
            if order.stage == FROM_VOTES:
                backbone = workspace._check_offered_model(order.backbone) if order.backbone else None
                runs = workspace._train_from_votes(name=name, reward_model=backbone, **arguments)
            else:
                runs = [workspace.train(order.stage, name=name, **arguments)]
        names = ", then ".join(run.name for run in runs)
        return parts.notice("good", f"Started {names}. You can close the browser; it carries on.")

    def _settings(self, order: Order) -> dict[str, Any]:
        given: dict[str, Any] = settings.given(_last_stage(order.stage), order.preset, order.form)
        for name in given.keys() & settings.MODEL_NAMES:
            given[name] = self._workspace._check_offered_model(given[name])
        if len(order.devices) > 1:
            given.setdefault("strategy", "ddp")
        if _takes_reward(order.stage):
            specs = [
                self._workspace._check_offered_scorer(spec)
                for spec in needed(order.rewards, "Choose a reward")
            ]
            weights = order.weights.replace(",", " ").split() or ["1"] * len(specs)
            if len(weights) != len(specs):
                raise LabError(f"Give one weight for each of the {len(specs)} rewards, or none.")
            given["reward"] = dict(zip(specs, weights, strict=True))
        return {"preset": order.preset, "devices": order.devices, **given}

    def _name_for(self, order: Order) -> str:
        """A free name, unless this same order is already under way: a double click is one run."""
        key, root = digest(asdict(order)), self._workspace.path
        if self._named.get(key) not in queue.active(root):
            names = (f"{order.dataset[:50]}-{_last_stage(order.stage)}-{number}" for number in count(1))
            self._named[key] = next(name for name in names if not folder_of(root, name))
        return self._named[key]


def _last_stage(stage: str) -> str:
    return "ppo" if stage == FROM_VOTES else stage


def _takes_reward(stage: str) -> bool:
    return stage in STAGES and issubclass(STAGES[stage], OnlineConfig)


def _about(stage: str) -> str:
    both = "Learn a reward model from the votes, then raise that reward with PPO."
    return both if stage == FROM_VOTES else STAGES[stage].__doc__ or ""


def _about_preset(preset: str) -> str:
    return str(parts.remark(PRESETS[preset].description))
