"""A grid of Plotly charts that are updated in place.

`st.plotly_chart` builds a new chart whenever its data changes, which loses the zoom and keeps every old
figure in the browser's memory. This component hands the new data to the chart that is already there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import plotly.graph_objects as go
import streamlit as st

_SCRIPT = (Path(__file__).parent / "charts.js").read_text(encoding="utf-8")
_GRID = st.components.v2.component("charts", js=_SCRIPT, isolate_styles=False)


@dataclass(frozen=True)
class ChartCard:
    title: str
    help: str
    figure: go.Figure


def show(
    cards: Sequence[ChartCard], *, key: str, revision: str = "", linked: bool = False, height: int = 220
) -> None:
    """Zoom and hidden lines last until `revision` changes. `linked` charts share one zoom."""

    def keep_zoom() -> None:
        set_zoom(st.session_state[key].zoom)

    columns = 2 if len(cards) == 4 else min(len(cards), 3)
    sent = [{**vars(card), "figure": card.figure.to_json(validate=False)} for card in cards]
    data = {"cards": sent, "revision": revision, "columns": columns, "height": height}
    _GRID(key=key, data={**data, "linked": linked, "zoom": linked and zoom()}, on_zoom_change=keep_zoom)


def zoom() -> tuple[float, float] | None:
    """The range of the horizontal axis that the page's address asks for."""
    try:
        low, high = map(float, st.query_params.get("zoom", "").split("~"))
    except ValueError:
        return None
    return (low, high) if 0 < high - low < float("inf") else None


def set_zoom(ends: Sequence[float] | None = None) -> None:
    if ends:
        st.query_params["zoom"] = "~".join(f"{end:.8g}" for end in ends)
    else:
        st.query_params.pop("zoom", None)
