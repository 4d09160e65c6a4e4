"""The page on moving from lumen-ai does what it says."""

import re
from pathlib import Path

import pytest

from lumen_otel import load_settings

PAGE = (Path(__file__).parents[2] / "docs/guides/from-lumen-ai.md").read_text(encoding="utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_its_example_runs(programs):
    call = "import openai; openai.OpenAI().chat.completions.create(model='gpt-4o-mini', messages=[])"
    run, total, failed, step = programs.plain(block("python").replace("...", call)).stdout.splitlines()
    assert float(run.split()[1]) == float(total) == pytest.approx(0.00021)
    assert failed == "0" and step.startswith("1 ")


def test_its_prices_load_and_an_old_table_is_named(tmp_path):
    (tmp_path / "lumen.toml").write_text(block("toml"))
    assert load_settings().prices["acme-large"].input == 0.003 * 1000
    (tmp_path / "lumen.toml").write_text("[tracing]\nenabled = true")
    with pytest.raises(ValueError, match=r"enabled in .* is inside the table \[tracing\].* Move it up"):
        load_settings()
