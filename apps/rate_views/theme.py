"""The app's colours and fonts, which match the dashboard's. The fonts ship with Gradio."""

from pathlib import Path

import gradio as gr
from gradio.themes.utils.fonts import Font, LocalFont

STATIC = Path(__file__).parent / "static"

_LIGHT_AND_DARK = {
    "body_background_fill": ("#f7f8fb", "#101218"),
    "body_text_color": ("#1c2030", "#e7e9f0"),
    "body_text_color_subdued": ("#626879", "#9aa1b2"),
    "background_fill_primary": ("#ffffff", "#171a22"),
    "background_fill_secondary": ("#f0f1f5", "#20242f"),
    "block_background_fill": ("#ffffff", "#171a22"),
    "block_title_text_color": ("#1c2030", "#e7e9f0"),
    "block_info_text_color": ("#626879", "#9aa1b2"),
    "border_color_primary": ("#e0e2ea", "#2c313e"),
    "input_background_fill": ("#f7f8fb", "#101218"),
    "input_border_color": ("#d5d8e2", "#353b4a"),
    "input_border_color_focus": ("#4263eb", "#7c96fb"),
    "input_placeholder_color": ("#858b9c", "#747b8d"),
    "button_primary_background_fill": ("#4263eb", "#4263eb"),
    "button_primary_background_fill_hover": ("#3653cc", "#5c7cfa"),
    "button_secondary_background_fill": ("#ffffff", "#171a22"),
    "button_secondary_background_fill_hover": ("#f0f1f5", "#20242f"),
    "button_secondary_border_color": ("#d5d8e2", "#353b4a"),
    "button_border_width": ("1px", "1px"),
    "input_border_width": ("1px", "1px"),
    "slider_color": ("#4263eb", "#5c7cfa"),
}


def theme() -> gr.themes.Base:
    base = gr.themes.Base(
        primary_hue="indigo",
        secondary_hue="indigo",
        neutral_hue="slate",
        radius_size="lg",
        # Gradio's semibold file has almost no Latin letters, so bold stands in for it.
        font=[LocalFont("IBM Plex Sans", (400, 700)), Font("system-ui"), Font("sans-serif")],
        font_mono=[LocalFont("IBM Plex Mono", (400, 700)), Font("monospace")],
    )
    values = {name: light for name, (light, _) in _LIGHT_AND_DARK.items()}
    values |= {f"{name}_dark": dark for name, (_, dark) in _LIGHT_AND_DARK.items()}
    return base.set(
        **values,
        color_accent="#4c6ef5",
        block_title_text_weight="600",
        button_large_text_size="15px",
        button_large_radius="8px",
        input_radius="8px",
        block_radius="12px",
        checkbox_border_radius="4px",
    )
