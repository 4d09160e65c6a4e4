"""What a trial's report claims, and what it refuses to."""

import json
from itertools import combinations, product

import pytest
from markdown_it import MarkdownIt

from lumen_otel.analysis.trial import wording
from lumen_otel.analysis.trial.paired import mean_interval
from lumen_otel.cli.output.trial_view import write_trial
from tests.support.simulated_trials import (
    TASKS,
    claims_a_difference,
    finds_the_drop,
    report_of,
    simulated,
    tried,
)


def comparison(report, name):
    return next(one for one in report.comparisons if one.name == name)


def scored(value, **others):
    return {"scores": {"solved": value}, **others}


def test_runs_whose_scores_moved_do_not_crowd_a_held_call_out_of_the_report(capsys):
    moved = [tried(number, before=scored(0), after=scored(1)) for number in range(9)]
    held = tried(9, scored(0), {}, outcome="different_actions", has_finished=False, why="It called cancel().")
    write_trial(report_of([*moved, held]), "text", trace_dir=None)
    assert "It called cancel()." in capsys.readouterr().out


def test_runs_that_are_skipped_for_one_reason_share_a_line():
    skipped = [tried(n, {}, {}, outcome="skipped", why=f"Run {n:08x} cannot be replayed.") for n in range(7)]
    assert "Skipped in 7 runs: It cannot be replayed." in wording.caveats(report_of(skipped))


def test_the_simulation_has_the_noise_of_tau_bench():
    assert sum(2 * chance * (1 - chance) * count for chance, count in TASKS.items()) == 29


@pytest.mark.slow
@pytest.mark.parametrize("seed", ["a", "b"])
def test_of_200_trials_few_claim_a_difference_that_is_not_there_and_most_find_a_drop(seed):
    claimed = sum(claims_a_difference(simulated(f"{seed} same {trial}")) for trial in range(200))
    found = sum(finds_the_drop(simulated(f"{seed} drop {trial}", drop=0.2)) for trial in range(200))
    assert claimed <= 0.07 * 200 and found >= 0.8 * 200


def test_the_interval_is_what_a_permutation_test_does_not_reject():
    differences = [0.31, -0.12, 0.53, 0.94, 0.05, 0.26, -0.47, 0.78]

    def is_rejected(mean):
        shifted = [one - mean for one in differences]
        sums = [
            sum(sign * one for sign, one in zip(signs, shifted, strict=True)) for signs in product((1, -1), repeat=8)
        ]
        return min(sum(one >= sums[0] for one in sums), sum(one <= sums[0] for one in sums)) / 256 <= 0.025

    low, high = mean_interval(differences, 0.05)
    assert [is_rejected(mean) for mean in (low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6)] == [1, 0, 0, 1]
    assert low in [pytest.approx(sum(one) / n) for n in range(1, 9) for one in combinations(differences, n)]


def test_repeats_of_a_few_runs_are_still_a_few_runs():
    report = report_of([tried(run, scored(1), scored(0), repeat=n) for run in range(3) for n in range(1, 31)])
    assert (comparison(report, "solved").runs, comparison(report, "solved").verdict) == (3, "too few runs")
    assert "too few runs" in wording.headline(report)
    assert "looks worse" in wording.reasons_to_fail(report)[0]


def test_a_run_that_was_cut_short_is_not_cheaper_and_an_unknown_cost_is_not_zero():
    usual = {"cost_usd": 0.5}
    attempts = [tried(run, usual, usual) for run in range(2)]
    attempts += [
        tried(run, usual, {"cost_usd": 0.01}, outcome="different_actions", has_finished=False, left_recording=True)
        for run in range(2, 12)
    ]
    attempts += [tried(run, usual, {"unpriced_calls": 1}) for run in range(12, 24)]
    report = report_of(attempts)
    cost = comparison(report, "cost_usd")
    assert (cost.runs, cost.after) == (2, 0.5)
    assert wording.headline(report) == "No difference shown in cost per run. 10 of 24 runs acted differently."
    assert [run["cost_usd"] for run in report.as_json()["runs"]] == [0.5] * 2 + [None] * 22
    assert "10 of 24 runs left the recording." in wording.summary(report)
    assert "In 10 runs a try was cut short" in (caveats := " ".join(wording.caveats(report)))
    assert "The cost of 12 runs is unknown" in caveats


@pytest.mark.parametrize(
    ("after", "headline", "reasons"),
    [
        (scored(1, cost_usd=0.2), "No difference shown in solved, cost per run.", []),
        (scored(1, cost_usd=0.1), "Better: cost per run. No difference shown in solved.", []),
        (scored(1, cost_usd=0.3), "Worse: cost per run. No difference shown in solved.", ["Cost per run is worse."]),
        (scored(0, cost_usd=0.1), "Worse: solved. Better: cost per run.", ["Score solved is worse."]),
    ],
)
def test_a_worse_score_or_cost_fails(after, headline, reasons):
    report = report_of([tried(run, scored(1, cost_usd=0.2), after) for run in range(20)])
    assert (wording.headline(report), wording.reasons_to_fail(report)) == (headline, reasons)


@pytest.mark.parametrize("outcome", ["failed", "stopped", "skipped", "different_actions"])
def test_a_trial_that_compared_nothing_does_not_pass(outcome):
    report = report_of([tried(run, scored(1), {}, outcome=outcome, has_finished=False) for run in range(20)])
    assert "No score or cost could be compared." in wording.reasons_to_fail(report)


def test_runs_that_were_chosen_for_failing_improve_by_chance_and_the_control_shows_that():
    changes = [tried(run, scored(0), scored(run % 2)) for run in range(40)]
    controls = [tried(run, scored(0), scored(1 - run % 2), arm="control") for run in range(40)]
    assert "Every recorded run has the same score for solved" in " ".join(wording.caveats(report_of(changes)))
    controlled = report_of(changes + controls, command=(), model="m")
    assert comparison(controlled, "solved")[4:6] == (0.5, 0.5)
    assert wording.headline(controlled) == "No difference shown in solved, cost per run."


def test_acting_otherwise_than_the_control_is_different_and_not_worse():
    changes = [tried(run, scored(1), scored(1), outcome="different_actions") for run in range(20)]
    report = report_of(changes + [tried(run, {}, {}, arm="control") for run in range(20)])
    assert (comparison(report, "same_actions").verdict, wording.reasons_to_fail(report)) == ("different", [])


def test_recorded_text_stays_text(capsys):
    text = "\x1b[2J<img src=x> | [a](http://x.example) @team\n# `b`"
    attempt = tried(0, {"scores": {text: 1}}, {"scores": {text: 0}}, outcome="failed", why=text, notes=(text,))
    report = report_of([attempt], command=(text,))
    write_trial(report, "text")
    assert "\x1b" not in (shown := capsys.readouterr().out) and "<img src=x>" in shown
    write_trial(report, "md")
    page = MarkdownIt("js-default", {"html": True}).render(capsys.readouterr().out)
    assert [mark for mark in ("<img", "<a ", "<h1", "<code", "\x1b") if mark in page] == []
    assert page.count("<table>") == 2 and page.count("&lt;img src=x&gt; | [a](http://x.example)") == 7
    write_trial(report, "json")
    assert json.loads(capsys.readouterr().out)["runs"][0]["why"] == text
