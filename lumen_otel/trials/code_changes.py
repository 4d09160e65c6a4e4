"""Tell whether the code and prompts that a trial ran have changed since it began."""

from __future__ import annotations

import hmac
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

_PROMPTS = (".txt", ".md", ".j2", ".jinja", ".jinja2", ".prompt", ".yaml", ".yml", ".toml", ".json", ".ini", ".env")
_NOT_THE_PROJECTS = ("node_modules", "site-packages", "__pycache__")
_VARIABLE = re.compile(rb"\b[A-Z][A-Z0-9_]+\b")
_NO_SETTINGS = ("PATH", "PWD", "TERM", "DISPLAY", "COLUMNS", "LINES", "SHELL", "PORT")
_MOST_FOLDERS = 5000
_MOST_BYTES = 1024 * 1024  # a larger file is known by its size and time


def code_digests(words: Sequence[str], trace_dir: str, key: bytes) -> dict[str, str]:
    """By each file's path, and by `$NAME` for each environment variable that the code names. `key` hides secrets."""
    named = [Path(word).absolute() for word in words if os.path.isfile(word)]
    search_path = [Path(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    folders = dict.fromkeys([Path.cwd(), *(file.parent for file in named if file.suffix == ".py"), *search_path])
    found = (file for folder in folders for file in _project_files(folder.absolute(), trace_dir))
    digests, variables = {}, set[bytes]()
    for file in dict.fromkeys([*named, *found]):
        with suppress(OSError):
            status = file.stat()
            if file.is_file() and not _is_own_output(status):
                is_large = status.st_size > _MOST_BYTES
                content = b"%d %d" % (status.st_size, status.st_mtime_ns) if is_large else file.read_bytes()
                digests[ascii(str(file))[1:-1]] = _digest(key, content)
                variables.update(_VARIABLE.findall(content) if file.suffix == ".py" else ())
    for name, value in os.environ.items():
        is_read = os.fsencode(name) in variables or name.endswith(("_BASE_URL", "_MODEL"))
        if is_read and name not in _NO_SETTINGS:
            digests[f"${name}"] = _digest(key, os.fsencode(value))
    return digests


def first_change(before: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    """A new file that is not Python's counts for nothing, since it is most often a log or a report."""
    added = (name for name in now if name not in before and (name.endswith(".py") or name.startswith("$")))
    return next((name for name in before if now.get(name) != before[name]), None) or next(added, None)


def _digest(key: bytes, content: bytes) -> str:
    return hmac.digest(key, content, "sha256").hex()[:16]


def _project_files(root: Path, trace_dir: str) -> Iterator[Path]:
    for folder, inner, names in islice(os.walk(root), _MOST_FOLDERS):
        if "pyvenv.cfg" in names or "lumen-journal" in inner or os.path.abspath(trace_dir) == folder:
            names = [name for name in names if name.endswith(".py")]
            inner.clear()
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in _NOT_THE_PROJECTS)
        yield from (Path(folder, name) for name in names if name.endswith((".py", *_PROMPTS)))


def _is_own_output(status: os.stat_result) -> bool:
    """As with `lumen try … > report.md`."""
    return any(os.path.samestat(status, os.fstat(descriptor)) for descriptor in (1, 2))
