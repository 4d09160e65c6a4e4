"""Begin a new trial, or take up the one that the same command left unfinished."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from lumen_otel.core.system import locks
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.trials import Trial, TrialFiles
from lumen_otel.trials.code_changes import code_digests, first_change
from lumen_otel.trials.way import TrialError


def new_trial_id() -> str:
    """It begins with a letter, so that no mask takes it for a card's number."""
    random = os.urandom(8).hex()
    return "abcdef"[int(random[0], 16) % 6] + random[1:]


def fingerprint_of(*options: object) -> str:
    return hashlib.sha256(ascii([os.getcwd(), *options]).encode()).hexdigest()[:16]


@contextmanager
def begun(asked: Trial, layout: Layout, say: Callable[[str], None]) -> Iterator[Trial]:
    """The trial is this process's alone within the block."""
    files = TrialFiles(layout)
    named = [*asked.command, *(name.rpartition(":")[0] for name in (asked.call or "", *asked.scorers))]
    runs_code = asked.has_program or asked.scorers
    code = code_digests(named, str(layout.root), layout.mask_key()) if runs_code else {}
    trial = replace(asked, started_ns=time.time_ns())
    earlier = next((one for one in files.trials() if one.fingerprint == asked.fingerprint), None)
    if earlier is not None and _is_unfinished(earlier, asked, files):
        if changed := first_change(files.code_of(earlier), code):
            say(f"Trial {earlier.id:.8} is unfinished, but {changed} has changed since, so this is a new one.")
        else:
            trial = replace(earlier, max_cost_usd=asked.max_cost_usd, ended_ns=None)
    with ExitStack() as stack:
        if trial.id == asked.id:
            files.save(trial)
            files.save_code(trial, code)
        try:
            stack.enter_context(locks.holding(files.lock_file(trial), timeout=0.5))
        except TimeoutError:
            raise TrialError(f"The same trial, {trial.id:.8}, is under way in another process.") from None
        if trial.id != asked.id:
            say(f"Continuing trial {trial.id:.8}. What it has spent counts against --max-cost.")
        try:
            yield trial
        except TrialError:
            if trial.id == asked.id and not files.attempts(trial):  # it was refused, so there is nothing to continue
                stack.close()
                files.remove(trial)
            raise


def _is_unfinished(earlier: Trial, asked: Trial, files: TrialFiles) -> bool:
    """It was interrupted, or its cap stopped it and has now been raised."""
    if earlier.ended_ns is None:
        return True
    is_raised = (asked.max_cost_usd or 0.0) > (earlier.max_cost_usd or 0.0)
    return is_raised and any(attempt.outcome == "stopped" for attempt in files.attempts(earlier))
