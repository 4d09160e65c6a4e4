import json
import os
import shlex
from contextlib import suppress
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lumen_otel.core import config
from lumen_otel.core.config import ConfigError, load_settings


def test_an_argument_beats_the_environment_which_beats_the_nearest_file(tmp_path, monkeypatch):
    (tmp_path / "lumen.toml").write_text('trace_dir = "from-file"\nredact = ["pii"]\n')
    (tmp_path / "deep" / "er").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "deep" / "er")
    assert load_settings().trace_dir == str(tmp_path / "from-file")
    monkeypatch.setenv("LUMEN_TRACE_DIR", str(tmp_path / "from-env"))
    assert (load_settings().trace_dir, load_settings().redact) == (str(tmp_path / "from-env"), ("pii",))
    assert load_settings(trace_dir=tmp_path / "given").trace_dir == str(tmp_path / "given")


@pytest.mark.parametrize(
    ("variable", "text", "value"),
    [
        ("REDACT", " Credentials, PII ", ("credentials", "pii")),
        ("REDACT", "none", ()),
        ("REDACT", "", ("credentials", "financial")),
        ("ENABLED", "No", False),
        ("CONTENT_CAPTURE", "METADATA_ONLY", "metadata_only"),
        ("MAX_SIZE_GB", "2.5", 2.5),
        ("MAX_SIZE_GB", "500 MB", 0.5),
        ("RETENTION_GB", "2G", 2),
        *(("RETENTION_DAYS", text, 14) for text in ("14", "14d", "14 days", "2w", "336h")),
        ("ENABLED", '"false"', False),
        ("CONTENT_CAPTURE", "'metadata-only'", "metadata_only"),
        ("BUDGET_PERIOD", "Day", "daily"),
        ("REDACT", '["PII", "financial"]', ("pii", "financial")),
        ("RECORD_IO_EXCLUDE", "[::1]", ("[::1]",)),
        ("RECORD_IO_EXCLUDE", "[::1]:80; a.example b.example", ("[::1]:80", "a.example", "b.example")),
        ("READONLY_TOOLS", "[gs]et_*", ("[gs]et_*",)),
        ("READONLY_TOOLS", "What's new;[gs]et_[ab]", ("What's new", "[gs]et_[ab]")),
        ("READONLY_TOOLS", '"Look, then leap", b', ("Look, then leap", "b")),
        ("TOOL_ALLOWLIST", "[]", ()),
        *(("REPLAY_IGNORE", text, (text,)) for text in (r"a{1,3};\d", "[a-z]", '"id"', """["']""")),
        *(("REPLAY_IGNORE", text, (r"\bid\b", "a;b")) for text in (r'["\\bid\\b","a;b"]', r'["\bid\b", "a;b"]')),
    ],
)
def test_variables_as_people_type_them(variable, text, value, monkeypatch):
    monkeypatch.setenv(f"LUMEN_{variable}", text)
    assert getattr(load_settings(), variable.lower()) == value


def test_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "lumen.toml").write_bytes(b'\xef\xbb\xbf[prices."acme-4.1"]\r\ninput = 2\r\noutput = 8\r\n')
    assert load_settings().prices["acme-4.1"].output == 8


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"trace_dri = 'x'", "trace_dri"),
        (b"redact = ['secrets']", "choose from credentials, financial, pii"),
        (b"[prices.acme]\ninput = -1", '"acme"'),
        (b"[prices.acme]\nprompt = 1", "prompt"),
        (b"[prices.acme-4.1]\ninput = 1", "quotes"),
        (b"enabled = ", "lumen.toml cannot be read"),
        ("enabled = true".encode("utf-16"), "UTF-8"),
        (b"a = " + b"[" * 100_000, "cannot be read"),
        (b"[user_budgets]\nalice = 50\n\nmax_cost_per_run = 1", r"max_cost_per_run .* \[user_budgets\].* Move it up"),
        (b"[redact_patterns]\na = 'b'\ncontent_capture = 'metadata_only'", "content_capture .* Move it up"),
        (b"[prices.acme]\r\ninput = 1\r\nbudget-usd = 1\r\n", "Move it up.* Example: budget_usd = "),
        (b"[tool.lumen]\nredact = ['pii']", "Move it up"),
        (b"[user_budgets]\nann.lee = 5", '"ann.lee"'),
        (b"[user_budgets]\nann@example.com = 5", 'Example: "ann@example.com" = 50'),
        (b"budget_usd = $5\n", "Example: budget_usd = 2.50"),
        ("budget_usd =\xa05".encode(), "no-break space"),
        (b"LUMEN_BUDGET_USD = 5", "Did you mean budget_usd"),
        (rb'trace_dir = "C:\temp\new"', "control character.* single quotes"),
        (rb'trace_dir = "C:\Users"', "single quotes.* Example: trace_dir = "),
        (b'[redact_patterns]\nticket = "\\bT-1"', '"ticket".* single quotes'),
    ],
    ids=range(20),
)
def test_a_mistake_in_the_file_is_named(content, named, tmp_path):
    (tmp_path / "lumen.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=named):
        load_settings()


def test_a_mistake_in_a_variable_is_named(monkeypatch):
    monkeypatch.setenv("LUMEN_CONTENT_CAPTURE", "some")
    with pytest.raises(ConfigError, match=r"LUMEN_CONTENT_CAPTURE=some.*full, metadata_only"):
        load_settings()


@pytest.mark.parametrize(
    ("variable", "text", "value"),
    [
        ("MAX_COST_PER_RUN", ".50", 0.5),
        ("BUDGET_USD", "0", 0),
        *(("BUDGET_USD", text, 5) for text in ("$5", "$ 5.00", "5$", "5 USD", "US$5", '"$5"', "5.")),
        *(("BUDGET_USD", text, 1500) for text in ("$1,500", "1,500.00", "1_500")),
        ("MAX_ITERATIONS", "1,000", 1000),
        *(
            ("TOOL_DENYLIST", text, ("refund", "delete"))
            for text in (
                *('["refund","delete"]', "['refund', 'delete']", "[refund, delete]", "('refund', 'delete',)"),
                *("refund;delete", "refund; delete;", "refund\ndelete", '"refund,delete"', "'refund' 'delete'"),
                *('"refund";"delete"', """'["refund", "delete"]'"""),
            )
        ),
        ("CONTEXT_BUDGET", "80%", 0.8),
        ("TOOL_DENYLIST", "Refund, delete_*", ("Refund", "delete_*")),
    ],
)
def test_limits_as_people_type_them(variable, text, value, monkeypatch):
    assert not load_settings().has_limits
    monkeypatch.setenv(f"LUMEN_{variable}", text)
    assert (getattr(load_settings(), variable.lower()), load_settings().has_limits) == (value, True)


@pytest.mark.parametrize(
    "setting",
    [
        *(f"LUMEN_BUDGET_USD={text}" for text in ("-1", "nan", "inf", "null", "€5", "1,5", "1,500", "5k", "$")),
        *("LUMEN_MAX_ITERATIONS=2.5", "LUMEN_MAX_REPEATS=0", "LUMEN_CONTEXT_BUDGET=80", "LUMEN_BUDGET_PERIOD=weekly"),
        *('LUMEN_TOOL_DENYLIST=["a","b"', 'LUMEN_TOOL_DENYLIST="a,b', "LUMEN_TOOL_DENYLIST=[a,b"),
        *("LUMEN_RETENTION_DAYS=6m", 'LUMEN_REPLAY_IGNORE=[","]'),
    ],
)
def test_a_limit_that_cannot_be_parsed_is_named(setting, monkeypatch):
    monkeypatch.setenv(*setting.split("="))
    with pytest.raises(ConfigError) as raised:
        load_settings()
    assert setting in str(raised.value) and f"Example: {setting.partition('=')[0]}=" in str(raised.value)


@pytest.mark.parametrize("url", ["http://:hunter2@host", "redis://user:1/hunter2@host", "redis://:hunter2#@host"])
def test_a_bad_store_is_named_without_its_password(url, monkeypatch):
    monkeypatch.setenv("LUMEN_BUDGET_STORE", url)
    with pytest.raises(ConfigError, match="LUMEN_BUDGET_STORE") as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "text", "tools"),
    [
        ("tool_denylist", "Delete a file, rm", ("Delete a file", "rm")),
        ("tool_denylist", "rm mv", ("rm mv", "rm", "mv")),
        ("tool_denylist", "rm|mv", ("rm|mv", "rm", "mv")),
        ("tool_denylist", "rm, mv # unsafe", ("rm", "mv # unsafe", "mv", "unsafe")),
        ("tool_allowlist", "Search *", ("Search *",)),
    ],
)
def test_a_tools_name_may_hold_spaces(monkeypatch, name, text, tools):
    monkeypatch.setenv(f"LUMEN_{name.upper()}", text)
    assert getattr(load_settings(), name) == tools


def test_amounts_in_tables_and_a_quoted_name_that_is_also_a_setting(tmp_path):
    (tmp_path / "lumen.toml").write_text(
        'enabled = true\ntool_denylist = ["a, b"]\n[agent_budgets]\n"enabled" = "$5"\n[prices.acme]\ninput = "$3"'
    )
    loaded = load_settings()
    assert (loaded.agent_budgets, loaded.prices["acme"].input) == ({"enabled": 5}, 3)
    assert loaded.tool_denylist == ("a, b", "a", "b")


def test_nothing_is_recorded_to_a_path_with_a_control_character(monkeypatch, tmp_path):
    monkeypatch.setenv("LUMEN_TRACE_DIR", "a\x1b[2Jb")
    with pytest.raises(ConfigError, match=r"=a\\x1b\[2Jb .* control character"):
        load_settings()
    assert config.cautious_settings().trace_dir == str(tmp_path / "traces")


@pytest.mark.parametrize("name", [name for name in config.Settings.__struct_fields__ if name not in config._TABLES])
def test_the_example_in_an_error_is_right_in_the_file_and_as_a_variable(name, tmp_path, monkeypatch):
    (file := tmp_path / "lumen.toml").write_text(f"{name} = [[]]")
    with pytest.raises(ConfigError) as raised:
        load_settings()
    file.write_text(str(raised.value).rpartition("Example: ")[2])
    from_file = load_settings()
    file.unlink()
    monkeypatch.setenv(*shlex.split(config._as_variable(name))[0].split("=", 1))
    assert load_settings() == from_file


@settings(derandomize=True, database=None, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(config.Settings.__struct_fields__), st.text("ab1_.,;$%[]()'\" \\\n", max_size=12))
def test_any_text_is_read_or_refused_and_a_json_list_is_exact(name, text):
    with mock.patch.dict(os.environ, {f"LUMEN_{name.upper()}": text}), suppress(ConfigError):
        load_settings()
    tools = text.splitlines()
    with mock.patch.dict(os.environ, LUMEN_TOOL_ALLOWLIST=json.dumps(tools)):
        assert load_settings().tool_allowlist == tuple(tools)
