"""A run that was masked under an earlier release's rules replays and resumes under today's."""

import shutil
from pathlib import Path

import pytest

from lumen_otel import ReplayDivergedError, replaying
from lumen_otel.cli import main
from tests.storage.formats import masked
from tests.support.recordings import Recordings
from tests.support.rerunning import rerun

ANSWER = ("Done.", "deployed")


@pytest.fixture(params=sorted(Path(__file__).with_name("samples").glob("*/masked")), ids=lambda path: path.parent.name)
def folder(request, tmp_path, monkeypatch):
    for name, value in masked.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    return shutil.copytree(request.param, tmp_path / "masked")


@pytest.fixture
def deploys(monkeypatch):
    made = []
    monkeypatch.setattr(masked, "during_deploy", [lambda: made.append("deploy")])
    return made


def finished(folder):
    return Recordings(folder).runs[0].trace_id


def exported_now(folder):
    page = str(folder / "run.html")
    main(["export", finished(folder), "--trace-dir", str(folder), "-o", page, "--no-open"], standalone_mode=False)
    assert masked.MADE_UP not in Path(page).read_text()
    return page


@pytest.mark.parametrize("name_in", [finished, lambda folder: str(folder / "run.jsonl"), exported_now])
def test_it_replays_from_its_directory_its_file_and_a_new_page(name_in, folder, provider, deploys, caplog):
    with replaying(name_in(folder), trace_dir=folder):
        assert masked.serve(provider.url) == ANSWER
    assert (provider.requests, deploys) == ([], [])
    caplog.clear()  # without the key, it says that masked values were matched loosely


@pytest.mark.parametrize(
    ("old", "new"),
    [("acct", "user"), ("d0-not", "d1-not"), ("9x^2k", "9x^3k"), (masked.MADE_UP, masked.MADE_UP + "2")],
    ids=["masked then", "masked in part then", "the rest of that", "masked only now"],
)
def test_another_value_diverges_and_is_not_shown(old, new, folder, provider):
    with pytest.raises(ReplayDivergedError) as raised, replaying(finished(folder), trace_dir=folder):
        masked.serve(provider.url, masked.PROMPT.replace(old, new))
    assert "Step 1" in str(raised.value)
    assert new == "user" or new not in str(raised.value)


def test_a_killed_run_resumes(folder, provider, deploys, caplog):
    killed = Recordings(shutil.copytree(folder, Path("traces"))).runs[1]
    result, outcome = rerun(killed.trace_id, lambda: masked.serve(provider.url), mode="resume", retry_steps=("4",))
    assert (result, outcome.divergence, provider.requests, deploys) == (ANSWER, None, [], ["deploy"])
