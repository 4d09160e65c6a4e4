"""Read the scores that a span carries: the GenAI conventions' evaluation results, and OpenInference's feedback."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.conventions import text
from lumen_otel.core.model.scores import Score, evaluation_attributes, stated_value
from lumen_otel.storage.otlp.codec.spans import OtlpEvent, OtlpSpan

_CONVENTIONS = (names.SCORE_NAME, names.SCORE_VALUE, names.SCORE_LABEL, names.SCORE_COMMENT)
_OPENINFERENCE = ("name", "score", "label", "explanation")
# A session's feedback is not one run's, so `session.evaluations` is not read.
_OPENINFERENCE_NAME = re.compile(r"((?:trace\.)?(evaluation|annotation)s\.\d+\.\2\.)name")
_PLAIN_LABELS = {"true": 1.0, "pass": 1.0, "correct": 1.0, "false": 0.0, "fail": 0.0, "incorrect": 0.0}


def scores_on(span: OtlpSpan) -> Iterator[Score]:
    """Not masked yet. One without a number, or a label that plainly means one, is passed over."""
    attributes = span.attributes
    stated = [(one.attributes, _CONVENTIONS, one.time_ns) for one in span.events if one.name == names.EVALUATION_EVENT]
    if not stated and names.SCORE_NAME in attributes:
        stated.append((attributes, _CONVENTIONS, span.end_ns))
    if "ations." in "".join(attributes):
        for found in filter(None, map(_OPENINFERENCE_NAME.fullmatch, sorted(attributes))):
            name, value, label, comment = (found[1] + field for field in _OPENINFERENCE)
            stated.append((attributes, (name, value, label, comment), span.end_ns))
    return filter(None, (_score(holder, *keys, time_ns or span.end_ns) for holder, keys, time_ns in stated))


def score_spans(holder: OtlpSpan) -> Iterator[OtlpSpan]:
    """Another tool's scores as Lumen exports its own."""
    for number, score in enumerate(scores_on(holder)):
        attributes = evaluation_attributes(score)
        yield OtlpSpan(
            trace_id=holder.trace_id,
            span_id=score_id(holder, number),
            parent_id=holder.span_id,
            name="score",
            start_ns=score.time_ns,
            end_ns=score.time_ns,
            attributes={names.SCORE_VALUE: score.value},
            events=[OtlpEvent(names.EVALUATION_EVENT, score.time_ns, attributes)],
        )


def score_id(holder: OtlpSpan, number: int) -> str:
    """The same each time that it is read, and in the order of its span's scores, which may share a time."""
    return hashlib.blake2b(holder.span_id.encode(), digest_size=6).hexdigest() + f"{number % 2**16:04x}"


def _score(holder: Mapping[str, Any], name: str, value: str, label: str, comment: str, time_ns: int) -> Score | None:
    number = stated_value(holder.get(value))
    if number is None:
        number = _PLAIN_LABELS.get((text(holder, label) or "").lower())
    stated_name = text(holder, name)
    return None if number is None or not stated_name else Score(stated_name, number, text(holder, comment), time_ns)
