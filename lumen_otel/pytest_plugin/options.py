"""What a test's markers ask for, and where its recording is."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pytest

from lumen_otel.core.system import shell

_LONGEST_NAME = 100


class _Marker(msgspec.Struct, forbid_unknown_fields=True):
    path: str | None = None
    strict: bool = False
    loose: bool = False
    ignore: str | list[str] = []
    allow: str | list[str] = []
    record: bool = True


@dataclass(frozen=True)
class Options:
    name: str  # of the test within its module, the same on every machine
    path: Path
    shown_path: str
    record_command: str
    strict: bool
    loose: bool
    ignore: tuple[str, ...]
    allow: tuple[str, ...]
    may_record: bool

    @classmethod
    def of(cls, item: pytest.Item) -> Options:
        """A test's own marker overrides its class's and its module's, option by option."""
        given: dict[str, Any] = {}
        for mark in reversed(list(item.iter_markers("lumen"))):
            if len(mark.args) > 1:
                raise ValueError("@pytest.mark.lumen takes one path; its other options need their names.")
            given.update(zip(["path"], mark.args, strict=False), **mark.kwargs)
        if isinstance(given.get("path"), os.PathLike):
            given["path"] = os.fspath(given["path"])
        try:
            marker = msgspec.convert(given, _Marker)
        except msgspec.ValidationError as error:
            options = "path, strict, loose, ignore, allow and record"
            raise ValueError(f"@pytest.mark.lumen: {error}. Its options are {options}.") from None
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        name = ".".join([*classes, item.name])
        path = item.path.parent / (marker.path or Path("recordings", item.path.stem, f"{_file_name(name)}.jsonl"))
        here = item.config.invocation_params.dir
        test = "::".join([_shown(item.path, here), *classes, item.name])
        ignore = (marker.ignore,) if isinstance(marker.ignore, str) else tuple(marker.ignore)
        allow = (marker.allow,) if isinstance(marker.allow, str) else tuple(marker.allow)
        command = f"pytest --lumen-record {shell.quote(test)}"
        return cls(name, path, _shown(path, here), command, marker.strict, marker.loose, ignore, allow, marker.record)


def _file_name(name: str) -> str:
    """Two tests never share a file, even where file names ignore case."""
    function, bracket, parameters = name.removesuffix("]").partition("[")
    spelled = f"{function}-{parameters}" if bracket else function
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", spelled)[:_LONGEST_NAME]
    if safe == spelled and parameters == parameters.lower():
        return safe
    return f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def _shown(path: Path, here: Path) -> str:
    return path.relative_to(here).as_posix() if path.is_relative_to(here) else str(path)
