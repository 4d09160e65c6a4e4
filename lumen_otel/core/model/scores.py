"""A judgement of a run, and the conditions that choose runs by one."""

from __future__ import annotations

import math
import numbers
import re
from decimal import Decimal
from typing import Any, NamedTuple

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Run, Span

MAX_NAME_CHARS = 200
MAX_VALUE = 1e15  # whole numbers up to this are exact, and sums of them stay finite
COMPARISONS = ("!=", "<=", ">=", "=", "<", ">")

_CONDITION = re.compile(r"([^<>=!]+)(?:(!=|<=|>=|==?|<|>)(.*))?", re.DOTALL)
_OPERATOR_SIGNS = re.compile(r"[<>=!]")
_TRUTHS = {"true": 1.0, "false": 0.0}


class Score(NamedTuple):
    name: str
    value: float  # true is 1, and false is 0
    comment: str | None = None  # content: absent under metadata_only
    time_ns: int = 0

    def as_json(self) -> dict[str, Any]:
        value = int(self.value) if self.value.is_integer() else self.value
        return {"name": self.name, "value": value, "comment": self.comment, "time_ms": self.time_ns // 1_000_000}


def scores_of(run: Run) -> dict[str, Score]:
    """By name. A later score takes the place of an earlier one of the same name."""
    latest = {score.name: score for span in run.spans if (score := score_in(span)) is not None}
    return dict(sorted(latest.items()))


def score_in(span: Span) -> Score | None:
    if span.kind != "score" or (value := stated_value(span.details.get(names.SCORE_VALUE))) is None:
        return None
    return Score(span.name, value, span.output_preview, span.start_ns)


def evaluation_attributes(score: Score) -> names.Attributes:
    """Those of the GenAI conventions' event for it."""
    comment = {} if score.comment is None else {names.SCORE_COMMENT: score.comment}
    return {names.SCORE_NAME: score.name, names.SCORE_VALUE: score.value, **comment}


def shown_value(value: float) -> str:
    return f"{value:.15g}"


def checked_name(name: object) -> str:
    """Raises ValueError for a name that no filter could ask for."""
    if not isinstance(name, str) or not 0 < len(name.strip()) <= MAX_NAME_CHARS or _OPERATOR_SIGNS.search(name):
        raise ValueError(f"a score's name is text of 1 to {MAX_NAME_CHARS} characters, without <, >, = or !")
    return str.strip(name)


def checked_value(value: object) -> float:
    """Raises ValueError for anything but a number or a boolean, NumPy's included."""
    is_numpy_boolean = type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_")
    if not (isinstance(value, numbers.Real | Decimal) or is_numpy_boolean):
        raise ValueError(f"a score is a number or a boolean, not {type(value).__name__}")
    if (number := _bounded(value)) is None:
        raise ValueError(f"a score is a finite number, between -{MAX_VALUE:g} and {MAX_VALUE:g}")
    return number


def stated_value(value: object) -> float | None:
    """A number or a boolean, also as text: a command line and ClickHouse have nothing else."""
    if isinstance(value, str):
        value = _TRUTHS.get(value.strip().lower(), value)
    return _bounded(value)


def _bounded(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number + 0.0 if math.isfinite(number) and abs(number) <= MAX_VALUE else None  # never -0


class ScoreCondition(NamedTuple):
    """A run without the score meets none. With no comparison, any value does."""

    name: str
    comparison: str | None = None
    value: float = 0.0

    @classmethod
    def parse(cls, text: str) -> ScoreCondition:
        """From `solved`, `solved<1` or `solved=true`. Raises ValueError."""
        match = _CONDITION.fullmatch(text)
        if match and (name := match[1].strip()):
            if match[2] is None:
                return cls(name)
            if (value := stated_value(match[3])) is not None:
                return cls(name, match[2].replace("==", "="), value)
        raise ValueError(
            f"{text!r} is not a score's name, or one with a comparison ({', '.join(COMPARISONS)}) and a number, "
            "such as 'solved<1'"
        )
