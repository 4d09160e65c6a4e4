"""`lumen dashboard`: the runs in a browser, and an OTLP receiver."""

from __future__ import annotations

import errno
import gc
import os
import socket
import sys
from contextlib import nullcontext, suppress
from functools import partial
from urllib.parse import quote

import click
import uvicorn
from msgspec.structs import replace

from lumen_otel.analysis.suggested_commands import SuggestedCommands
from lumen_otel.cli.connecting import as_command_errors, kova_options, netdata_option
from lumen_otel.cli.errors import USAGE, CommandError, checked_settings
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.cli.pages import showing_privately
from lumen_otel.cli.reading import opened, source_option, trace_dir_option
from lumen_otel.connect.extensions import connected_extensions
from lumen_otel.core.formatting import counted
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.open import open_source
from lumen_otel.sources.queries import RunFilter
from lumen_otel.web.app import dashboard
from lumen_otel.web.protection import Access

PORT = 9700
_SHUTDOWN_SECONDS = 5


@click.command("dashboard")
@click.option("--port", type=click.IntRange(0, 65535), default=PORT, metavar="N", help=f"Default: {PORT}. 0: any.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Default: 127.0.0.1. Others need --token.")
@click.option("--token", metavar="TOKEN", help="Default: LUMEN_DASHBOARD_TOKEN, or else a new one.")
@click.option("--allow-host", "names", multiple=True, metavar="NAME", help="Also answer to this name, as for a proxy.")
@click.option("--no-open", is_flag=True, help="Open no browser.")
@netdata_option
@kova_options()
@trace_dir_option
@source_option
def command(
    port: int,
    host: str,
    token: str | None,
    names: tuple[str, ...],
    no_open: bool,
    netdata_url: str | None,
    kova_url: str | None,
    api_key: str | None,
    trace_dir: str | None,
    location: str | None,
) -> None:
    """Show the runs in a browser, and accept OTLP/HTTP traces on /v1/traces. Ctrl-C ends it."""
    settings = checked_settings(
        trace_dir=trace_dir, dashboard_token=token, netdata_url=netdata_url, kova_url=kova_url, kova_api_key=api_key
    )
    try:
        access = Access(host, settings.dashboard_token, names)
    except ValueError as error:
        raise CommandError(f"{error}.", "Set LUMEN_DASHBOARD_TOKEN to a long random one.", status=USAGE) from None
    with as_command_errors():
        extensions = connected_extensions(settings, location)
    with _listening(host, port) as listener:
        with opened(trace_dir, location) as source:
            count = source.query(lambda reports: reports.count(RunFilter()))  # and any first indexing shows here
        if isinstance(source, TraceDirectory):
            settings = replace(settings, trace_dir=source.name)
        where = SuggestedCommands.of(source, location or trace_dir)
        reopen = partial(open_source, location, settings) if location and not _is_pipe(location) else None
        app = dashboard(source, settings, access, extensions, where=where, reopen=reopen)
        url = _url(host, listener.getsockname()[1])
        terminal = Terminal()
        shown_token = "…" if access.chosen_token else access.token  # one that lasts is kept out of logs
        terminal.line("Lumen is at ", (f"{url}/?token={shown_token}", "bold"))
        terminal.line((f"{counted(count, 'run')} in {source.name}", "dim"))
        if isinstance(source, TraceDirectory):
            terminal.line((f"OTLP/HTTP: {url}/v1/traces", "dim"))
        sys.stdout.flush()
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        gc.set_threshold(20_000)  # a batch of spans is many objects and no cycles, so frequent collections are wasted
        # The socket already listens, so the browser's request waits for the server.
        browser = nullcontext() if no_open else showing_privately(f"{url}/?token={quote(access.token, safe='')}")
        with browser, suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _is_pipe(location: str) -> bool:
    return os.path.exists(location) and not (os.path.isfile(location) or os.path.isdir(location))


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise CommandError(f"Port {port} is in use, perhaps by another dashboard.", "Try --port 0") from None
        raise CommandError(f"Lumen cannot listen on {host} port {port}: {error}") from None
    # Connections inherit it. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
