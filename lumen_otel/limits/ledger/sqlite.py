"""The ledger that the processes on one trace directory share."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from lumen_otel.core.system import fork
from lumen_otel.core.system.greenlets import sleep_alone
from lumen_otel.limits.ledger.base import LEASE_SECONDS, Balance, Claim, Entry, Flag, LedgerError
from lumen_otel.storage.layout import Layout

FILE_NAME = "budget.sqlite"
FORMAT = 1
LOCK_WAIT_SECONDS = 20
_SWEEP_SECONDS = 60
_START_ANEW = (
    "It is damaged: restore it from a backup, or delete it to start every budget again from the recorded spend"
)

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS accounts (
    key TEXT PRIMARY KEY, spent INTEGER NOT NULL, presumed INTEGER NOT NULL, expires INTEGER NOT NULL,
    stopped_at INTEGER NOT NULL DEFAULT -1, warned_at INTEGER NOT NULL DEFAULT -1
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS accounts_by_expiry ON accounts (expires);
CREATE TABLE IF NOT EXISTS holds (
    key TEXT REFERENCES accounts ON DELETE CASCADE, id TEXT, amount INTEGER NOT NULL, lapses REAL NOT NULL,
    PRIMARY KEY (key, id)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# SQLite has no checksums, and a changed byte could lower a total or hide an account. So it keeps each row twice.
_COPIES = """
CREATE INDEX IF NOT EXISTS accounts_copy ON accounts (key, spent, presumed, stopped_at, warned_at);
CREATE INDEX IF NOT EXISTS holds_copy ON holds (key, id, amount, lapses);
"""
_BALANCES = """
SELECT key, spent,
    presumed + (SELECT ifnull(sum(amount), 0) FROM holds INDEXED BY {holds} WHERE key = a.key AND lapses <= :now),
    (SELECT ifnull(sum(amount), 0) FROM holds INDEXED BY {holds} WHERE key = a.key AND lapses > :now),
    stopped_at, warned_at
FROM accounts AS a INDEXED BY {accounts} WHERE key BETWEEN :first AND :last
"""
_FROM_TABLES = _BALANCES.format(accounts="sqlite_autoindex_accounts_1", holds="sqlite_autoindex_holds_1")
_FROM_COPIES = _BALANCES.format(accounts="accounts_copy", holds="holds_copy")
_ADD = """
INSERT INTO accounts (key, spent, presumed, expires) VALUES (:key, :spent, max(:presumed, 0), :expires)
ON CONFLICT (key) DO UPDATE SET spent = spent + :spent, presumed = max(presumed + :presumed, 0), expires = :expires
"""


class SqliteLedger:
    def __init__(self, trace_dir: str) -> None:
        self._layout = Layout(trace_dir)
        self.address = str(self._layout.journal / FILE_NAME)
        self._made = self._layout.journal / "budget.made"  # tells a ledger that was emptied from a new one
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._is_busy = False
        self._next_sweep = 0.0
        _ledgers.add(self)

    def reserve(self, hold_id: str, claims: Sequence[Claim]) -> list[Balance] | None:
        with self._transaction() as (database, now):
            balances = [_balance(database, claim.key, now) for claim in claims]
            if not all(map(Balance.admits, balances, claims)):
                return balances
            for claim in claims:
                _add(database, Entry(claim.key, claim.spend, 0, claim.keep_seconds), now)
                if claim.hold:
                    hold = (claim.key, hold_id, claim.hold, now + LEASE_SECONDS)
                    database.execute("INSERT INTO holds VALUES (?, ?, ?, ?)", hold)
            return None

    def settle(self, hold_id: str, entries: Sequence[Entry]) -> list[Balance]:
        with self._transaction() as (database, now):
            for entry in entries:
                database.execute("DELETE FROM holds WHERE key = ? AND id = ?", (entry.key, hold_id))
                _add(database, entry, now)
            if now > self._next_sweep:
                self._next_sweep = now + _SWEEP_SECONDS
                database.execute("DELETE FROM accounts WHERE expires < ?", (now,))
            return [_balance(database, entry.key, now) for entry in entries]

    def add_if(self, key: str, spent: int, entries: Sequence[Entry]) -> bool:
        with self._transaction() as (database, now):
            if _balance(database, key, now).spent != spent:
                return False
            for entry in entries:
                _add(database, entry, now)
            return True

    def renew(self, holds: Sequence[tuple[str, str]]) -> None:
        with self._transaction() as (database, now):
            rows = [(now + LEASE_SECONDS, *hold) for hold in holds]
            database.executemany("UPDATE holds SET lapses = ? WHERE key = ? AND id = ?", rows)

    def mark(self, key: str, flag: Flag, limit: int, keep_seconds: int) -> bool:
        with self._transaction() as (database, now):
            _add(database, Entry(key, 0, 0, keep_seconds), now)
            change = f"UPDATE accounts SET {flag} = :limit WHERE key = :key AND {flag} != :limit"
            return database.execute(change, {"key": key, "limit": limit}).rowcount == 1

    def balances(self, prefix: str) -> dict[str, Balance]:
        with self._explained():
            try:
                os.stat(self.address)
            except FileNotFoundError:
                return {}
        with self._transaction("BEGIN") as (database, now):
            return _balances(database, prefix, prefix + "\U0010ffff", now)

    def close(self) -> None:
        with _lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:  # the last, when SQLite quotes damaged text
            self.close()
            raise LedgerError(f"{self.address} cannot be used: {error}") from None

    @contextmanager
    def _transaction(self, begin: str = "BEGIN IMMEDIATE") -> Iterator[tuple[sqlite3.Connection, float]]:
        with _lock:
            if self._is_busy:  # a finaliser or a signal handler has interrupted this very thread
                raise LedgerError(f"{self.address} is in use by the code that was interrupted")
            try:
                self._is_busy = True
                with self._explained(), self._connected() as database:
                    database.execute(begin)
                    yield database, time.time()
            finally:
                self._is_busy = False

    def _connected(self) -> sqlite3.Connection:
        # Spend that is written to a deleted file would reach no other process.
        with suppress(FileNotFoundError):
            if self._connection is not None and os.stat(self.address).st_ino == self._inode:
                return self._connection
        self.close()
        self._layout.create()
        if not os.path.exists(self.address):
            self._made.unlink(missing_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(self.address, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        self._inode = os.stat(self.address).st_ino
        database = sqlite3.connect(
            self.address, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self._check_format(database)
            database.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;" + _COPIES)
            if not self._made.exists():
                self._made.touch(0o600)
        except BaseException:
            database.close()
            raise
        self._connection = database
        return database

    def _check_format(self, database: sqlite3.Connection) -> None:
        deadline, was_made = time.monotonic() + LOCK_WAIT_SECONDS, self._made.exists()
        while (found := database.execute("PRAGMA user_version").fetchone()[0]) == 0:
            if was_made:
                raise sqlite3.DatabaseError(f"it has been emptied. {_START_ANEW}")
            try:
                database.executescript(_SCHEMA)
            except sqlite3.OperationalError as error:  # the switch to WAL does not wait for a lock by itself
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                sleep_alone(0.005)
        if found != FORMAT:
            raise LedgerError(f"{self.address} has format {found}, and this version of Lumen knows only {FORMAT}")


def _balance(database: sqlite3.Connection, key: str, now: float) -> Balance:
    return _balances(database, key, key, now).get(key, Balance())


def _balances(database: sqlite3.Connection, first: str, last: str, now: float) -> dict[str, Balance]:
    bounds = {"now": now, "first": first, "last": last}
    rows = database.execute(_FROM_TABLES, bounds).fetchall()
    if rows != database.execute(_FROM_COPIES, bounds).fetchall():
        raise sqlite3.DatabaseError(f"the two copies of an account differ. {_START_ANEW}")
    return {key: Balance(*numbers) for key, *numbers in rows}


_lock = threading.RLock()
_ledgers: weakref.WeakSet[SqliteLedger] = weakref.WeakSet()


def _before_fork() -> None:
    """SQLite's locks go wrong in a child that inherits a connection, even one that it never uses."""
    _lock.acquire()
    for ledger in [*_ledgers]:
        ledger.close()


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    # After a fork that ran no hooks. One caught in a transaction cannot be closed safely, and refuses from now on.
    for ledger in [*_ledgers]:
        if not ledger._is_busy:
            ledger.close()


fork.register(fork.Part.LEDGERS, before=_before_fork, in_parent=lambda: _lock.release(), in_child=_after_fork_in_child)


def _add(database: sqlite3.Connection, entry: Entry, now: float) -> None:
    database.execute(_ADD, {**entry._asdict(), "expires": int(now) + entry.keep_seconds})
