"""Word each refusal: the rule, the numbers, and the next move."""

from __future__ import annotations

import os

from lumen_otel.core.config import Settings
from lumen_otel.core.system import shell
from lumen_otel.errors import BudgetExceededError, ToolDeniedError, UncheckableLimitError
from lumen_otel.limits.accounts import Account, period_end
from lumen_otel.limits.ledger.base import Balance, LedgerError
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.program import command

_LONGEST_COMMAND = 500  # characters; the message may be shown to a model, and is stored


def _resume(span: OpenSpan) -> str:
    if span.recorder.trial is not None:
        return "then try again."
    if not span.destination.keeps_content:
        return "then run it again: a run that was recorded without content cannot be resumed."
    words, folder = command()
    program = span.destination.masker.text(shell.join(words))
    is_usual = span.destination.settings.trace_dir == os.path.join(folder, Settings().trace_dir)
    where = "" if is_usual or not words else f" --trace-dir {shell.quote(span.destination.settings.trace_dir)}"
    is_shown = 0 < len(program) <= _LONGEST_COMMAND
    return f"then continue with: lumen resume {span.trace_id[:8]}{where} -- {program if is_shown else 'CMD'}"


def over_limit(
    account: Account, balance: Balance, needed: int, span: OpenSpan, *, obstacle: str | None = None
) -> BudgetExceededError:
    """`obstacle` says why the calls in flight could not be waited for."""
    spelled = account.spelled
    facts = f"{account.setting} allows {spelled(account.limit)} for {account.owner}; {spelled(balance.used)} used"
    if balance.presumed:
        facts += f", counting {spelled(balance.presumed)} reserved by calls whose cost never became known"
    if balance.stopped_at == account.limit:
        facts += ", and it has already refused a call"
    elif obstacle is not None:
        facts += (
            f", and {spelled(balance.held)} held for calls in flight. This call needs {spelled(needed)}, {obstacle}"
        )
    elif account.scope == "trial":
        facts += f", and this call needs {spelled(needed)} reserved for its input and for a long answer"
    elif not account.counts_calls:
        facts += f", and this call needs {spelled(needed)} reserved for its input and its maximum of output tokens"
    moves = (
        "Raise the limit" if account.limit or account.scope == "trial" else "0 allows nothing: raise or unset the limit"
    )
    if account.period is not None and account.limit:
        moves += f" or wait until {period_end(account.period):%Y-%m-%d %H:%M} UTC"
    return BudgetExceededError(
        f"{facts}. {moves}, {_resume(span)}",
        rule=account.rule,
        scope=account.scope,
        spent=account.number(balance.used),
        limit=account.number(account.limit),
    )


def repeated(tool: str, count: int, limit: int, span: OpenSpan) -> BudgetExceededError:
    return BudgetExceededError(
        f"LUMEN_MAX_REPEATS is {limit}, and the tool {tool!r} has given the same result for the same arguments "
        f"{count} times. Fix the loop or raise the limit, {_resume(span)}",
        rule="max_repeats",
        spent=count,
        limit=limit,
    )


def context_too_large(model: str, tokens: int, window: int, share: float, span: OpenSpan) -> BudgetExceededError:
    return BudgetExceededError(
        f"LUMEN_CONTEXT_BUDGET allows {share * 100:g}% of the {window:,} tokens that {model!r} can read, and this "
        f"request holds about {tokens:,}. Shorten it or raise the limit, {_resume(span)}",
        rule="context_budget",
        scope="step",
        spent=tokens / window,
        limit=share,
    )


def denied(tool: str, rule: str, span: OpenSpan) -> ToolDeniedError:
    verdict = "is on" if rule == "tool_denylist" else "is not on"
    message = f"The tool {tool!r} {verdict} LUMEN_{rule.upper()}. To allow it, change the list, {_resume(span)}"
    return ToolDeniedError(message, rule=rule, scope="step")


def unpriced(account: Account, model: str, reason: str, span: OpenSpan) -> UncheckableLimitError:
    move = "Give it a price under [prices] in lumen.toml" if model else "Make this call without a dollar limit"
    return _uncheckable(
        "unpriced",
        f"{account.setting} cannot be checked, because {repr(model) if model else 'a call with no model'} is "
        f"unpriced: {reason}. {move}, {_resume(span)}",
    )


def unseen_connection(account: Account, library: str, host: str) -> UncheckableLimitError:
    return _uncheckable(
        "unseen_connection",
        f"{account.setting} cannot be checked, because {library} connects to {host} in a way that Lumen cannot "
        "record. Nothing was sent. Use a client that Lumen records, such as an HTTP one in place of gRPC, or make "
        "this call without the limit.",
    )


def unbounded(account: Account, work: str, span: OpenSpan) -> UncheckableLimitError:
    return _uncheckable(
        "unpriced",
        f"{account.setting} cannot be checked, because this request starts {work}, whose cost has no bound. "
        f"Make it without a dollar limit, {_resume(span)}",
    )


def unknown_window(model: str, span: OpenSpan) -> UncheckableLimitError:
    return _uncheckable(
        "context_budget",
        f"LUMEN_CONTEXT_BUDGET cannot be checked, because the context window of {model!r} is unknown. "
        f"Give it under [context_windows] in lumen.toml, {_resume(span)}",
    )


def unreachable(account: Account, error: LedgerError, span: OpenSpan) -> UncheckableLimitError:
    message = f"{account.setting} cannot be checked, because its store {error}. Fix that, {_resume(span)}"
    return _uncheckable("budget_store", message)


def unknown_limits(problem: str) -> UncheckableLimitError:
    return _uncheckable("settings", f"{problem}. A limit may be set, so no step is made until that is fixed.")


def internal_fault(activity: str) -> UncheckableLimitError:
    return _uncheckable(
        "unchecked",
        f"Lumen failed while {activity}, so the limits could not be checked and the step was not made. "
        "Set the 'lumen_otel' logger to DEBUG for the traceback.",
    )


def _uncheckable(rule: str, message: str) -> UncheckableLimitError:
    return UncheckableLimitError(message, rule=rule, scope="step")
