"""The whole server: the login, then the app for the user's role."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import gradio as gr
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount, Router
from starlette.staticfiles import StaticFiles

from lab import Workspace
from lab.api.services.accounts import Gate, Role, accounts_of
from rate_views import downloads, pages
from rate_views.access import ByRole
from rate_views.theme import STATIC, theme

LARGEST_UPLOAD = "2gb"


def build(workspace: Workspace, host: str, uploads: Path) -> Starlette:
    for_raters, for_admins = pages.page(workspace, admin=False), pages.page(workspace, admin=True)
    apps: dict[Role, FastAPI] = {"rater": _app(for_raters), "admin": _app(for_admins)}

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with AsyncExitStack() as started:
            for app in apps.values():
                await started.enter_async_context(app.router.lifespan_context(app))
            yield

    by_role = ByRole(apps, {str(call.api_name) for call in for_raters.fns.values()}, uploads)
    routes = Router([downloads.route(workspace)], redirect_slashes=False, default=by_role)
    return Starlette(routes=[Mount("/", Gate(routes, accounts_of(workspace), host))], lifespan=lifespan)


def _app(page: gr.Blocks) -> FastAPI:
    # Gradio 6 otherwise wakes a thousand times a second, and each time holds up a run's threads.
    queue = page._queue  # noqa: SLF001
    queue.sleep_when_free, queue.progress_update_sleep_when_free = 0.02, 1
    app = FastAPI(openapi_url=None)
    app.mount("/desk", StaticFiles(directory=STATIC))
    return gr.mount_gradio_app(
        app,
        page,
        "/",
        theme=theme(),
        css_paths=sorted(STATIC.glob("*.css")),
        head=f"<script>{(STATIC / 'events.js').read_text(encoding='utf-8')}</script>",  # Before any event.
        favicon_path=str(STATIC / "icon.svg"),
        footer_links=[],
        max_file_size=LARGEST_UPLOAD,
        show_error=False,
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
    )
