"""`lumen doctor`."""

import http.client
import os
import venv

import openai
import pytest

import lumen_otel


def checks(lumen, **options):
    return {check["name"]: check for check in lumen.json("doctor", **options)["checks"]}


def test_it_says_where_each_setting_came_from_and_prints_no_secret(lumen, collector, tmp_path):
    (tmp_path / "lumen.toml").write_text('max_size_gb = 2\n[redact_patterns]\nword = "hunter2"')
    endpoint = collector.url.replace("//", "//me:hunter2@") + "/hunter2?key=hunter2"
    env = {"LUMEN_OTLP_ENDPOINT": endpoint, "LUMEN_KOVA_API_KEY": "hunter2"}
    found = checks(lumen, **env)
    origins = [found[name]["origin"] for name in ("max_size_gb", "otlp_endpoint", "redact")]
    assert origins == ["lumen.toml", "LUMEN_OTLP_ENDPOINT", "default"]
    assert collector.url in found["destination"]["detail"]
    assert "hunter2" not in str(found) + lumen.text("doctor", **env)
    assert (collector.requests, [path.name for path in tmp_path.iterdir()]) == ([], ["lumen.toml"])


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("LUMEN_TRACEDIR", "x", "Did you mean LUMEN_TRACE_DIR?"),
        ("LUMEN_CONTEXT_BUDGETS", "1", "does not enforce"),
        ("LUMEN_REDACT", "all", "LUMEN_REDACT=all is not valid"),
        ("LUMEN_TRACE_DIR", f"{__file__}/traces", "not a directory that you can write to"),
        ("OTEL_TRACES_EXPORTER", "pigeon", "'pigeon' is not installed"),
    ],
)
def test_a_real_problem_exits_with_1(lumen, variable, value, words):
    found = checks(lumen, status=1, **{variable: value})
    (problem,) = [check for check in found.values() if check["status"] == "problem"]
    assert words in problem["detail"]


def test_a_name_that_matches_no_tool_is_pointed_out(lumen, provider):
    lumen_otel.instrument()
    offered = [{"type": "function", "function": {"name": "wipe_disk"}}]
    openai.OpenAI().chat.completions.create(model="gpt-4o", messages=[], tools=offered)
    lumen_otel.tool(lambda: None, name="Refund")()
    lumen_otel.uninstrument()
    lists = {"LUMEN_TOOL_DENYLIST": "wipe_* refund", "LUMEN_READONLY_TOOLS": "Refund;look*", "LUMEN_BUDGET_USD": ""}
    found = lumen.json("doctor", **lists)["checks"]
    denied, readonly = (check["detail"] for check in found if check["name"] == "tool name")
    assert denied.startswith("'refund' in tool_denylist") and denied.endswith("Did you mean 'Refund'?")
    assert readonly.startswith("'look*' in readonly_tools")
    assert "empty" in checks(lumen, **lists)["LUMEN_BUDGET_USD"]["detail"]


@pytest.mark.parametrize(("name", "words"), [("claude-agent-sdk", "another program"), ("xai-sdk", "gRPC")])
def test_a_library_whose_calls_it_cannot_see_is_named_and_not_imported(name, words, lumen, tmp_path, monkeypatch):
    assert name not in checks(lumen)
    module, site = name.replace("-", "_"), tmp_path / "site"
    (site / f"{module}-1.2.dist-info").mkdir(parents=True)
    (site / f"{module}-1.2.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.2\n")
    (site / f"{module}.py").write_text("raise SystemExit(9)")
    monkeypatch.syspath_prepend(site)
    found = checks(lumen)[name]
    assert (found["status"], found["detail"].startswith("1.2: "), words in found["detail"]) == ("warning", True, True)


def test_a_missing_seam_is_found(lumen, monkeypatch):
    monkeypatch.delattr(openai._base_client.AsyncAPIClient, "request")
    assert "AsyncAPIClient.request is gone" in checks(lumen, status=1)["openai"]["detail"]


def test_a_private_name_that_opentelemetry_has_lost_is_named_with_what_it_breaks(lumen, monkeypatch):
    monkeypatch.delattr("opentelemetry.sdk._configuration._init_logging")
    lost = checks(lumen)["opentelemetry.sdk._configuration._init_logging"]
    assert lost["status"] == "warning"
    assert "logs do not reach OTEL_LOGS_EXPORTER" in lost["detail"]
    monkeypatch.delattr("opentelemetry.trace._set_tracer_provider")
    assert "exports no spans" in checks(lumen, status=1)["opentelemetry.trace._set_tracer_provider"]["detail"]


def test_an_installation_without_the_start_up_hook_is_found(lumen, tmp_path, monkeypatch):
    assert "lumen_otel.pth" not in checks(lumen)
    venv.create(tmp_path / "bare", symlinks=os.name == "posix")
    monkeypatch.setattr("sys.executable", str(next((tmp_path / "bare").glob("[bS]*/python*"))))
    assert "sets PYTHONPATH is not recorded" in checks(lumen)["lumen_otel.pth"]["detail"]


def test_damage_to_sealed_content_is_found(lumen, ask, telemetry, recordings):
    ask()
    lumen_otel.uninstrument()
    (segment,) = recordings.path.rglob("*.sealed")
    segment.write_bytes(segment.read_bytes()[:-20])
    assert "is damaged" in checks(lumen, status=1)["damage"]["detail"]


def test_other_instrumentation_is_named(lumen, tmp_path, monkeypatch):
    (package := tmp_path / "other-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: other\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[opentelemetry_instrumentor]\nopenai = other:Instrumentor\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "counts once" in checks(lumen)["other 1.0"]["detail"]


def test_it_looks_at_the_http_clients_without_patching_them(lumen):
    before = dict(vars(http.client.HTTPConnection))
    assert "is gone" not in lumen.text("doctor")
    assert dict(vars(http.client.HTTPConnection)) == before
