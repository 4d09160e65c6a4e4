"""Put the dashboard together."""

from __future__ import annotations

import json
import mimetypes
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from lumen_otel.analysis.suggested_commands import HERE, SuggestedCommands
from lumen_otel.core.config import Settings
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.protocol import RunSource
from lumen_otel.web.api import Api
from lumen_otel.web.extension import Extension
from lumen_otel.web.page import STATIC, served_page
from lumen_otel.web.protection import RECEIVER_PATH, Access, Protection
from lumen_otel.web.receiver import Receiver
from lumen_otel.web.scoring import can_score, scoring_route


def dashboard(
    source: RunSource,
    settings: Settings,
    access: Access,
    extensions: Sequence[Extension] = (),
    *,
    where: SuggestedCommands = HERE,
    reopen: Callable[[], RunSource] | None = None,
) -> Starlette:
    mimetypes.add_type("text/javascript", ".js")  # Windows may call it text/plain, which no browser would run
    is_directory = isinstance(source, TraceDirectory)
    tabs = [{**tab._asdict(), "module": f"/static/{one.name}/{tab.name}.js"} for one in extensions for tab in one.tabs]
    styles = [
        f"{one.name}/{file.name}" for one in extensions if one.static for file in sorted(one.static.glob("*.css"))
    ]
    page = served_page(styles)
    receiver = Receiver(settings if is_directory else None)
    api = Api(source, settings, extensions, where._replace(is_for_another_shell=True), None if is_directory else reopen)

    async def start(request: Request) -> HTMLResponse:
        api.note_page_load()
        return HTMLResponse(page)

    async def site(request: Request) -> Response:
        described = {"source": source.name, "is_directory": is_directory, "can_score": can_score(source), "tabs": tabs}
        return Response(json.dumps(described), media_type="application/json")

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        await receiver.close()

    routes: list[BaseRoute] = [
        Route("/", start),
        Route("/api/site", site),
        Route(RECEIVER_PATH, receiver.receive, methods=["POST"]),
        scoring_route(source, settings),
        *api.routes(),
        *(Mount(f"/api/{one.name}", routes=list(one.routes)) for one in extensions if one.routes),
        *(Mount(f"/static/{one.name}", StaticFiles(directory=one.static)) for one in extensions if one.static),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(Protection, access=access)], lifespan=lifespan)
