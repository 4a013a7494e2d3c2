"""The dashboard. Start it with `streamlit run apps/dashboard.py`; LAB_WORKSPACE names the workspace."""

from importlib.resources import files

import streamlit as st
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Route

from dashboard_views.gate import guarded


def _plotly(request: Request) -> FileResponse:
    """The copy of Plotly's script that came with its Python package, so that no page needs the internet."""
    script = str(files("plotly") / "package_data" / "plotly.min.js")
    return FileResponse(script, media_type="text/javascript", headers={"Cache-Control": "max-age=86400"})


def _draw() -> None:
    # The views register their components, which needs Streamlit's runtime to have started.
    from dashboard_views import navigation

    navigation.show_page()


app = st.App(_draw, routes=[Route("/assets/plotly.js", _plotly)], middleware=[Middleware(guarded)])
