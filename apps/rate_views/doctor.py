"""`lab doctor`, at the foot of the Train tab."""

import gradio as gr

from lab.api.services.doctor import examine
from lab.types import Progress
from rate_views.tasks import TaskPanel
from rate_views.widgets import panel, parts


def doctor_panel(tab: gr.Tab) -> None:
    about = "Try every stage on a tiny model, and see the largest model that fits. It takes about a minute."
    panel(parts.heading("This machine", about))
    with gr.Row():
        begin = gr.Button("Check this machine", scale=0, min_width=220)
    TaskPanel(tab, "Stopped.").started_by(begin.click, check_machine, [])


def check_machine(progress: Progress) -> str:
    return str(parts.machine(examine(progress)))
