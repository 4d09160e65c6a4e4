"""A file that says that the budgets have all of a directory's spend, so that no process need read its runs to know."""

from __future__ import annotations

import hashlib
from contextlib import suppress

from lumen_otel.core.config import Settings
from lumen_otel.storage.layout import Layout

_FILE_NAME = "budget.current"


def write_marker(layout: Layout, settings: Settings, until_us: int) -> None:
    layout.replace(layout.journal / _FILE_NAME, f"{_budgets_digest(settings)} {until_us}".encode())


def marked_until(layout: Layout, settings: Settings) -> int | None:
    """When the runs were last read for these budgets. None if a process without them has been at work since."""
    try:
        digest, until_us = (layout.journal / _FILE_NAME).read_text("ascii").split()
        return int(until_us) if digest == _budgets_digest(settings) else None
    except (OSError, ValueError):
        return None


def note_activity(layout: Layout, settings: Settings) -> None:
    """A process with these settings has recorded steps."""
    if marked_until(layout, settings) is None:
        with suppress(OSError):  # usually there is none
            (layout.journal / _FILE_NAME).unlink()


def _budgets_digest(settings: Settings) -> str:
    """Of what is counted, where and under which names, whatever the amounts."""
    amounts = (settings.budget_usd, settings.budget_usd_per_user, settings.budget_usd_per_agent)
    counted = [[usd is None for usd in amounts], sorted(settings.user_budgets), sorted(settings.agent_budgets)]
    masks = [settings.redact, sorted(settings.redact_patterns)]
    described = ascii([settings.budget_period, settings.store_digest, counted, masks])
    return hashlib.sha256(described.encode()).hexdigest()[:16]
