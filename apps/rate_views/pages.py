"""The page, as a row of tabs. An admin's tabs, and their functions, are not built into a rater's."""

import gradio as gr

from lab import Workspace
from lab.api.services.model_cache import ModelCache
from rate_views import calls
from rate_views.compare import CompareTab
from rate_views.data import DataTab
from rate_views.generate import GenerateTab
from rate_views.home import HomeTab
from rate_views.train import TrainTab


def page(workspace: Workspace, *, admin: bool) -> gr.Blocks:
    with gr.Blocks(title="RLHF Lab", analytics_enabled=False, fill_width=True) as blocks:
        _script("header.js")
        with gr.Tabs(selected="home" if admin else "rate", overflow_behavior="wrap", elem_id="tabs"):
            if admin:
                cache = ModelCache(workspace)
                with _tab("Home") as tab:
                    HomeTab(workspace, cache, tab)
                with _tab("Data") as tab:
                    DataTab(workspace, tab)
                with _tab("Generate") as tab:
                    GenerateTab(workspace, cache, tab)
            with _tab("Rate"):
                _script("desk.js", "rate")
            if admin:
                with _tab("Train") as tab:
                    TrainTab(workspace, tab)
                with _tab("Compare") as tab:
                    CompareTab(workspace, cache, tab)
            with _tab("Arena"):
                _script("desk.js", "judge")
        calls.register(workspace)
    return blocks


def _tab(label: str) -> gr.Tab:
    return gr.Tab(label, id=label.lower(), elem_id=f"tab-{label.lower()}")


def _script(module: str, call: str = "") -> None:
    """A part of the page that one of our own modules draws, and which talks to `calls`."""
    load = f"import(new URL('desk/{module}', document.baseURI)).then(m => m.mount(element, '{call}'))"
    gr.HTML("", js_on_load=load, apply_default_css=False, elem_classes="lab")
