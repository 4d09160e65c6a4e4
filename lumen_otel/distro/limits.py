"""Switch the limits on when one is set, and only then import them."""

from __future__ import annotations

from lumen_otel.core.config import Settings
from lumen_otel.recording import current
from lumen_otel.recording.open_span import CostCap
from lumen_otel.recording.recorder import Recorder


def enforce_limits(recorder: Recorder, caps: tuple[CostCap, ...] = (), settings: Settings | None = None) -> None:
    """A pure replay spends nothing, so it has no limits."""
    has_limits = caps or recorder.trial or (settings or recorder.destination.settings).has_limits
    if has_limits and not recorder.is_silent:
        _install(recorder)


def _install(recorder: Recorder) -> None:
    from lumen_otel.limits.install import install_limits

    install_limits(recorder)


# The budget of a job's submitter is charged even by a process that has no limit of its own.
current.before_settling.append(_install)
