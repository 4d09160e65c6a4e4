"""A run keeps the arguments of its outermost function, graph or runner."""

import dataclasses
from unittest.mock import ANY

import pytest

import lumen_otel


@dataclasses.dataclass
class Ticket:
    number: int


def given(lumen):
    inputs = lumen.json("show", "last", "--input", "all")["inputs"]
    return [(one["name"], one["content"]["request"]) for one in inputs if one["target"] == "arguments"]


def test_only_the_outermost_functions_arguments_are_kept_and_as_they_came(telemetry, ask, lumen, recordings):
    @lumen_otel.traced_fn
    def inner(text):
        ask()

    @lumen_otel.traced_fn
    def support(ticket, history, api_key, note=None):
        history.append("changed")
        inner("within")

    support(Ticket(7), ["a", {"b": 1}], api_key="planted", note=None)
    lumen_otel.uninstrument()
    arguments = {"history": ["a", {"b": 1}], "ticket": {"number": 7}, "api_key": ANY, "note": None}
    assert given(lumen) == [("arguments of support", arguments)]
    assert "arguments of support  history=['…', {'b': 1}], ticket=" in lumen.text("show", "last")
    assert b"planted" not in recordings.every_byte()
    assert "arguments of" not in repr([(span.name, dict(span.attributes)) for span in telemetry.spans])
    lumen("delete", "last")
    assert b"Ticket" not in recordings.every_byte()


def test_a_history_that_each_run_is_given_again_is_stored_once(telemetry, recordings):
    history = []
    for number in range(30):
        history.append(f"message number {number}. " * 50)
        lumen_otel.traced_fn(lambda history: None)(history)
    lumen_otel.uninstrument()
    assert recordings.every_byte().count(history[0].encode()) == 1


def test_a_graph_keeps_its_state_by_key(telemetry, lumen):
    graphs = pytest.importorskip("langgraph.graph")
    graph = graphs.StateGraph(dict).add_node("echo", lambda state: state).set_entry_point("echo").compile(name="desk")
    graph.invoke({"question": "Why?", "messages": [("user", "Hello.")]})
    lumen_otel.uninstrument()
    assert given(lumen) == [("arguments of desk", {"messages": [["user", "Hello."]], "question": "Why?"})]


def test_a_page_masks_personal_data_in_arguments_and_a_bare_one_has_none(telemetry, ask, lumen, tmp_path):
    lumen_otel.traced_fn(lambda to, copies: ask())("ann@example.com", ["bob@example.com", "planted"])
    lumen_otel.uninstrument()
    lumen("export", "last", "-o", "run.html", "--no-open")
    page = (tmp_path / "run.html").read_text()
    assert "planted" in page and "ann@example" not in page and "bob@example" not in page
    lumen("export", "last", "-o", "bare.html", "--no-open", "--no-content")
    assert "planted" not in (tmp_path / "bare.html").read_text()
