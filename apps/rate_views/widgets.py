"""What the admin's tabs are built from."""

import inspect
import logging
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any

import gradio as gr
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lab import LabError, Workspace
from lab.config.parse import validated
from lab.config.sampling import Sampling
from lab.progress import duration

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
)
_templates.filters.update(number="{:,}".format, duration=duration)
parts: Any = _templates.get_template("parts.html").module
"""The macros of parts.html, as functions that return HTML."""
PAGE = "(await import(new URL('desk/page.js', document.baseURI)))"


def panel(html: str = "", **options: Any) -> gr.HTML:
    options.setdefault("js_on_load", None)
    return gr.HTML(str(html), apply_default_css=False, elem_classes=["lab", "filled"], **options)


def picker(label: str, info: str | None = None, **options: Any) -> gr.Dropdown:
    """A list that is filled when its tab opens. The lab, not Gradio, checks what comes back."""
    return gr.Dropdown([], label=label, info=info, allow_custom_value=True, interactive=True, **options)


def dataset_picker(workspace: Workspace, tab: gr.Tab, info: str | None = None, **options: Any) -> gr.Dropdown:
    """Opens on the dataset that was last chosen in any tab."""

    def list_datasets(wanted: str) -> Any:
        names = [dataset.name for dataset in workspace.datasets()]
        return gr.update(choices=names, value=wanted if wanted in names else next(iter(names), None))

    dataset = picker("Dataset", info, **options)
    on(tab.select, list_datasets, dataset, dataset, js=f"async (name) => {PAGE}.recall('dataset', name)")
    dataset.change(None, dataset, js=f"async (name) => {{ if (name) {PAGE}.remember('dataset', name) }}")
    return dataset


def on(
    trigger: Any, function: Callable[..., Any], inputs: Any = None, outputs: Any = None, **options: Any
) -> Any:
    """Listen to one trigger or a list of them. Progress is shown by the function itself."""
    triggers = trigger if isinstance(trigger, list) else [trigger]
    return gr.on(triggers, function, inputs, outputs, **{"show_progress": "hidden", **options})


def explained(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that returns or yields one panel's HTML: show a failure there, in words."""

    @wraps(function)
    def returning(*args: Any) -> str:
        try:
            return str(function(*args))
        except Exception as error:
            return failure(error)

    @wraps(function)
    def yielding(*args: Any) -> Iterator[str]:
        try:
            yield from map(str, function(*args))
        except Exception as error:
            yield failure(error)

    return yielding if inspect.isgeneratorfunction(function) else returning


def failure(error: BaseException) -> str:
    if isinstance(error, LabError):
        return str(parts.notice("bad", error))
    logging.getLogger(__name__).error("Unexpected failure", exc_info=error)
    return str(parts.notice("bad", f"That failed ({type(error).__name__}). The app's log has the details."))


def needed(value: Any, what: str) -> Any:
    if not value or not str(value).strip():
        raise LabError(f"{what} first.")
    return value


def sampling_inputs() -> list[gr.Number]:
    """One input for each field of `Sampling`, in its order."""
    labels = {"max_new_tokens": "Length limit", "top_p": "Top-p"}
    with gr.Accordion("Sampling", open=False), gr.Row():
        return [
            gr.Number(
                None if name == "max_new_tokens" else field.default,
                placeholder="auto" if name == "max_new_tokens" else None,
                label=labels.get(name, name.capitalize()),
                info=field.description,
                step=1 if field.annotation is int else 0.05,
                min_width=150,
            )
            for name, field in Sampling.model_fields.items()
        ]


def sampling_of(values: tuple[float | None, ...]) -> dict[str, Any]:
    """The settings that are filled in."""
    given = zip(Sampling.model_fields, values, strict=True)
    filled = {name: value for name, value in given if value is not None}
    return validated(Sampling, filled).model_dump(exclude_unset=True)
