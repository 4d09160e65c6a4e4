"""OpenTelemetry's private names stay in one module, whose probe knows them all."""

import ast
import re
import sys
from pathlib import Path

import pytest
from opentelemetry import context

import lumen_otel
from lumen_otel.recording import otel_compat

PACKAGE, COMPAT = Path(lumen_otel.__file__).parent, Path(otel_compat.__file__)
PRIVATE = re.compile(r"_[A-Za-z]\w*")
# Abstract methods, which OpenTelemetry asks subclasses to write.
EXTENSION_POINTS = {"_configure", "_instrument", "_uninstrument", "_receive_metrics"}
OF_OTHER_LIBRARIES = {"_callbacks"}  # asyncio's; OpenTelemetry only happens to use the same word
# Many libraries have these. They count only in the packages that handle OpenTelemetry's objects.
COMMON = {
    "_client",
    "_lock",
    "_dict",
    "_endpoint",
    "_exporter",
    "_events",
    "_status",
    "_attributes",
    "_logger",
    "_load",
    "_submit",
}


def private_names(source):
    """Each that the code takes from an object other than `self`, by a dot, an import or a string."""
    nodes = list(ast.walk(ast.parse(source)))
    fragments = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in set(nodes) - fragments:
        paths = []
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) not in ("self", "cls"):
            paths = [node.attr]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            paths = [node.value]
        yield from (name for path in paths for name in path.split(".") if PRIVATE.fullmatch(name))


def probed_names():
    paths = [name for reliance in otel_compat.RELIANCES for name in reliance.names]
    return {part for path in paths for part in re.split("[.:]", path) if PRIVATE.fullmatch(part)}


def leaks(source, forbidden):
    found = set(private_names(source)) & forbidden
    for node in ast.walk(ast.parse(source)):
        paths = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [".".join(filter(None, (getattr(node, "module", None), alias.name))) for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            paths = [node.value]
        elif isinstance(node, ast.FunctionDef) and node.name in probed_names() - COMMON:
            found.add(node.name)
        found.update(path for path in paths if re.match(r"opentelemetry[\w.]*\._[A-Za-z]", path))
    return found


@pytest.fixture(scope="module")
def opentelemetry_names():
    """Every private attribute that the installed API and SDK mention."""
    root = Path(context.__file__).parents[1]
    folders = ("sdk", "trace", "context", "metrics", "attributes", "exporter")
    texts = [file.read_text("utf-8") for folder in folders for file in (root / folder).rglob("*.py")]
    return {name for text in texts for name in re.findall(r"(?:\.|def |class |\n)(_[A-Za-z]\w*)", text)}


@pytest.mark.slow
def test_no_other_module_uses_a_private_name_of_opentelemetry(opentelemetry_names):
    found = {}
    for file in set(PACKAGE.rglob("*.py")) - {COMPAT}:
        source, path = file.read_text("utf-8"), file.relative_to(PACKAGE)
        forbidden = probed_names() - COMMON
        if path.parts[0] in ("distro", "recording", "tracing") and "hosts" not in path.parts:
            its_own = set(re.findall(r"(?:self\.|def )(_\w+)", source))
            forbidden |= opentelemetry_names - EXTENSION_POINTS - OF_OTHER_LIBRARIES - its_own
        if names := leaks(source, forbidden):
            found[str(path)] = names
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "from opentelemetry.sdk import _configuration",
        "import opentelemetry.util._importlib_metadata",
        "sys.modules['opentelemetry.metrics._internal']",
        "getattr(provider, '_active_span_processor')",
        "tracer._span_limits",
        "def _handle_fork(self): ...",
    ],
)
def test_each_way_of_using_one_is_caught(source):
    assert leaks(source, probed_names())


def test_the_probe_covers_every_name_in_the_module():
    # For old releases, and for the probe itself.
    not_needed = {"_collector", "_export", "_retryable", "_session", "_disabled", "_logs"}
    assert set(private_names(COMPAT.read_text("utf-8"))) - probed_names() == not_needed


PROBE = "from lumen_otel.recording import otel_compat; print([name for name, _ in otel_compat.missing_names()])"


@pytest.mark.parametrize("variables", [{}, {"OTEL_SDK_DISABLED": "true"}])
def test_the_installed_sdk_has_them_all(programs, variables):
    assert programs.execute([sys.executable, "-c", PROBE], **variables).stdout == "[]\n"


def test_the_oldest_sdk_has_all_that_it_needs(environment, programs):
    assert programs.execute([environment("oldest").path / "bin" / "python", "-c", PROBE]).stdout == "[]\n"


def test_starting_loads_neither_the_metrics_sdk_nor_the_logs_sdk(programs):
    program = "import sys; from lumen_otel.recording import current; assert current.recorder; print(*sys.modules)"
    loaded = programs.lumen("run", "--", sys.executable, "-c", program, records=False).stdout
    assert re.findall(r"opentelemetry\.sdk\._?(?:metrics|logs)\S*", loaded) == []
