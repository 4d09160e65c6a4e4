"""What a store of spend must do, and the values that pass in and out of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

# A process renews its holds while it lives. One that lapses counts as spent in full, until it is settled after all.
LEASE_SECONDS = 10.0

Flag = Literal["stopped_at", "warned_at"]


class LedgerError(Exception):
    """The store cannot be used. The message names it, and holds no password."""


class Claim(NamedTuple):
    """What a step asks of one account. Amounts are whole numbers: calls, or billionths of a dollar."""

    key: str
    limit: int
    room: int  # what must be free
    hold: int  # what is then set aside
    spend: int  # and what is spent at once
    keep_seconds: int


class Entry(NamedTuple):
    """What to add to one account."""

    key: str
    spent: int
    presumed: int
    keep_seconds: int


class Balance(NamedTuple):
    spent: int = 0
    presumed: int = 0  # the reservations of calls whose cost never became known
    held: int = 0  # for calls in flight
    stopped_at: int = -1  # the limit under which it refused for good
    warned_at: int = -1

    @property
    def used(self) -> int:
        return self.spent + self.presumed

    def admits(self, claim: Claim) -> bool:
        return self.stopped_at != claim.limit and self.used + self.held + claim.room <= claim.limit


class Ledger(Protocol):
    """Each method is atomic across every process that shares the store, and may raise LedgerError."""

    address: str

    def reserve(self, hold_id: str, claims: Sequence[Claim]) -> list[Balance] | None:
        """Grant every claim; or grant none, and return how their accounts stand."""

    def settle(self, hold_id: str, entries: Sequence[Entry]) -> list[Balance]:
        """Drop the hold, if there is one, and add the entries."""

    def add_if(self, key: str, spent: int, entries: Sequence[Entry]) -> bool:
        """Add the entries only if that account has spent exactly so much."""

    def renew(self, holds: Sequence[tuple[str, str]]) -> None:
        """Extend the lease of each (account's key, hold's id)."""

    def mark(self, key: str, flag: Flag, limit: int, keep_seconds: int) -> bool:
        """True for the one caller that changed the flag."""

    def balances(self, prefix: str) -> dict[str, Balance]:
        """Every account whose key begins so. Creates nothing."""

    def close(self) -> None:
        """The next use opens it again."""
