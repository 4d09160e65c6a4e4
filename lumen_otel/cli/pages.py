"""What the commands that write or serve a page share."""

from __future__ import annotations

import html
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lumen_otel.cli.errors import CommandError
from lumen_otel.storage.otlp.bundle.file import may_replace

_BROWSER_SECONDS = 2  # one that BROWSER names is waited for until it is closed


def show_file(path: str) -> None:
    if _may_open_a_browser():
        _open_in_browser(Path(path)).join(_BROWSER_SECONDS)


@contextmanager
def showing_privately(url: str) -> Iterator[None]:
    """Every user can read a browser's command line. So it is given a private file that leads to the address."""
    with ExitStack() as cleanup:
        if _may_open_a_browser():
            with suppress(OSError):  # the user can still open the address that was printed
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lumen-", ignore_cleanup_errors=True))
                page = Path(folder, "open.html")
                page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(url)}">\n')
                _open_in_browser(page)
        yield


def _may_open_a_browser() -> bool:
    """Not for a script, or where there is no desktop and a text browser would take the terminal."""
    has_desktop = sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return bool(os.environ.get("BROWSER")) or (has_desktop and sys.stdout.isatty())


def _open_in_browser(page: Path) -> threading.Thread:
    opening = threading.Thread(target=webbrowser.open, args=(page.absolute().as_uri(),), daemon=True)
    opening.start()
    return opening


@contextmanager
def writing(output: str, advice_if_in_the_way: str = "Choose another name: -o FILE") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"{output} cannot be written: {error.strerror or error}") from None
    except ValueError as error:
        is_in_the_way = os.path.isfile(output) and not may_replace(Path(output))
        raise CommandError(str(error), *[advice_if_in_the_way] * is_in_the_way) from None
