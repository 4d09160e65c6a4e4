"""The HTML that starts the front end: served with links to its files, or as one file that holds them."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re
from collections.abc import Iterable
from pathlib import Path

from lumen_otel.storage.otlp.codec.html import SIGNATURE
from lumen_otel.web.documents.figures import Json

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "(\.[^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|const|class) (\w+))", re.MULTILINE)


def bundle(entry: Path) -> str:
    names: dict[Path, str] = {}
    parts: list[str] = []

    def add(path: Path) -> str:
        if path not in names:
            names[path] = f"module{len(names)}"
            text = path.read_text("utf-8")
            body = _IMPORT.sub(lambda found: f"const {found[1]} = {add((path.parent / found[2]).resolve())};", text)
            exported = ", ".join(_EXPORT.findall(text))
            parts.append(f"const {names[path]} = (() => {{\n{_EXPORT.sub('', body)}return {{ {exported} }};\n}})();\n")
        return names[path]

    add(entry.resolve())
    return "".join(parts)


STATIC = Path(__file__).with_name("static")

_STYLES = ("theme", "base", "components", "overview", "lists", "run", "detail", "lifecycle")
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Crect width='16' height='16' rx='4' fill='%231a1c20'/%3E%3Ccircle cx='8' cy='8' r='3.5' fill='%23ffc24b'/%3E"
    "%3C/svg%3E"
)
_NO_SCRIPT = "<noscript>This page needs JavaScript. In a terminal, lumen show prints the same run.</noscript>"


def served_page(more_styles: Iterable[str]) -> str:
    """Anyone may load it, so it says nothing of the runs or of where they are."""
    paths = (*(f"styles/{name}.css" for name in _STYLES), *more_styles)
    links = "".join(f'<link rel="stylesheet" href="/static/{html.escape(path)}">\n' for path in paths)
    script = '<script type="module" src="/static/dashboard.js"></script>'
    return f"{_head('Lumen')}{links}{script}\n</head>\n<body>{_NO_SCRIPT}\n{_data({})}</body>\n</html>\n"


def standalone_page(title: str, site: Json) -> tuple[str, str]:
    """The text before the recording, and after it. Its policy allows only this script and style, and no request."""
    script = bundle(STATIC / "export.js")
    style = "".join((STATIC / "styles" / f"{name}.css").read_text("utf-8") for name in _STYLES)
    policy = f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; base-uri 'none'"
    return (
        f'{_head(title)}<meta http-equiv="Content-Security-Policy" content="{policy}; form-action \'none\'">\n'
        f"<style>{style}</style>\n</head>\n<body>{_NO_SCRIPT}\n",
        f'{_data(site)}<script type="module">{script}</script>\n</body>\n</html>\n',
    )


def _head(title: str) -> str:
    return (
        f'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n{SIGNATURE}\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<title>{html.escape(title)}</title>\n<link rel="icon" href="{_ICON}">\n'
    )


def _data(site: Json) -> str:
    text = json.dumps(site, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" id="lumen-site">{text}</script>\n'


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
