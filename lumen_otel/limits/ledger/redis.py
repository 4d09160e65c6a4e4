"""The ledger that several machines share: one Redis hash for each account, changed by scripts on the server's clock."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry.instrumentation.utils import suppress_instrumentation

from lumen_otel.core.config import store_address
from lumen_otel.limits.ledger.base import LEASE_SECONDS, Balance, Claim, Entry, Flag, LedgerError

PREFIX = "lumen:budget:1:"  # with the format's version
TIMEOUT_SECONDS = 3.0
REST_SECONDS = 1.0  # after a failure, so that the calls queued behind it do not each wait for a timeout
_BATCH = 500

# Amounts stay strings wherever they are stored or returned, since Lua would round and respell them.
_PRELUDE = f"""
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local lease = string.format(' %.3f', now + {LEASE_SECONDS})
local function balances()
  local all = {{}}
  for i, key in ipairs(KEYS) do
    local fields, named, lapsed, held = redis.call('HGETALL', key), {{}}, 0, 0
    for f = 1, #fields, 2 do
      local amount, lapses = string.match(fields[f + 1], '(%S+) (%S+)')
      if not amount then named[fields[f]] = fields[f + 1]
      elseif tonumber(lapses) > now then held = held + amount
      else lapsed = lapsed + amount end
    end
    local presumed = math.max(tonumber(named.presumed or 0), 0) + lapsed
    all[i] = {{named.spent or '0', string.format('%.0f', presumed), string.format('%.0f', held),
      named.stopped_at or '-1', named.warned_at or '-1'}}
  end
  return all
end
local function add(i)
  local spent, presumed, keep = unpack(ARGV, i * 3 - 1, i * 3 + 1)
  redis.call('HINCRBY', KEYS[i], 'spent', spent)
  if redis.call('HINCRBY', KEYS[i], 'presumed', presumed) < 0 then redis.call('HSET', KEYS[i], 'presumed', 0) end
  redis.call('EXPIRE', KEYS[i], keep)
end
"""
_SCRIPTS = {
    "reserve": """
local all = balances()
for i, balance in ipairs(all) do
  local limit, room = unpack(ARGV, i * 5 - 3, i * 5 - 2)
  if balance[4] == limit or balance[1] + balance[2] + balance[3] + room > tonumber(limit) then return all end
end
for i, key in ipairs(KEYS) do
  local hold, spend, keep = unpack(ARGV, i * 5 - 1, i * 5 + 1)
  redis.call('HINCRBY', key, 'spent', spend)
  if hold ~= '0' then redis.call('HSET', key, 'hold:' .. ARGV[1], hold .. lease) end
  redis.call('EXPIRE', key, keep)
end
return {}
""",
    "settle": """
for i, key in ipairs(KEYS) do
  add(i)
  redis.call('HDEL', key, 'hold:' .. ARGV[1])
end
return balances()
""",
    "add_if": """
if (redis.call('HGET', KEYS[#KEYS], 'spent') or '0') ~= ARGV[1] then return 0 end
for i = 1, #KEYS - 1 do add(i) end
return 1
""",
    "renew": """
for i, key in ipairs(KEYS) do
  local hold = redis.call('HGET', key, 'hold:' .. ARGV[i])
  if hold then redis.call('HSET', key, 'hold:' .. ARGV[i], string.match(hold, '%S+') .. lease) end
end
""",
    "mark": """
if redis.call('HGET', KEYS[1], ARGV[1]) == ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
return redis.call('EXPIRE', KEYS[1], ARGV[3])
""",
    "read": "return balances()",
}


class RedisLedger:
    def __init__(self, url: str) -> None:
        self._url = url
        self.address = store_address(url)
        self._client: Any = None
        self._scripts: dict[str, Any] = {}
        self._failure = ""
        self._rests_until = 0.0

    def reserve(self, hold_id: str, claims: Sequence[Claim]) -> list[Balance] | None:
        numbers = [number for claim in claims for number in claim[1:]]
        return _balances(self._run("reserve", [claim.key for claim in claims], [hold_id, *numbers])) or None

    def settle(self, hold_id: str, entries: Sequence[Entry]) -> list[Balance]:
        numbers = [number for entry in entries for number in entry[1:]]
        return _balances(self._run("settle", [entry.key for entry in entries], [hold_id, *numbers]))

    def add_if(self, key: str, spent: int, entries: Sequence[Entry]) -> bool:
        numbers = [number for entry in entries for number in entry[1:]]
        return bool(self._run("add_if", [*(entry.key for entry in entries), key], [spent, *numbers]))

    def renew(self, holds: Sequence[tuple[str, str]]) -> None:
        self._run("renew", [key for key, _ in holds], [hold_id for _, hold_id in holds])

    def mark(self, key: str, flag: Flag, limit: int, keep_seconds: int) -> bool:
        return bool(self._run("mark", [key], [flag, limit, keep_seconds]))

    def balances(self, prefix: str) -> dict[str, Balance]:
        with self._connected() as client:
            found = client.scan_iter(re.sub(r"[*?\[\]\\]", r"\\\g<0>", PREFIX + prefix) + "*", count=_BATCH)
            keys = sorted({key.decode().removeprefix(PREFIX) for key in found})
        batches = (self._run("read", keys[start : start + _BATCH], []) for start in range(0, len(keys), _BATCH))
        return dict(zip(keys, (balance for batch in batches for balance in _balances(batch)), strict=True))

    def close(self) -> None:
        if self._client is not None:
            self._client.connection_pool.disconnect(inuse_connections=False)

    def _run(self, script: str, keys: list[str], arguments: list[str | int]) -> Any:
        with self._connected():
            return self._scripts[script]([PREFIX + key for key in keys], arguments)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        if time.monotonic() < self._rests_until:
            raise LedgerError(self._failure)
        try:
            import redis
        except ImportError:
            raise LedgerError(f"{self.address} needs a client: pip install 'lumen-otel[redis]'") from None
        try:
            with suppress_instrumentation():
                yield self._client or self._connect()
        except (redis.RedisError, OSError, ValueError, TypeError) as error:  # the last two: options in the URL
            self._failure = f"{self.address} cannot be used: {str(error).rstrip('.')}"
            self._rests_until = time.monotonic() + REST_SECONDS
            raise LedgerError(self._failure) from None

    def _connect(self) -> Any:
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        client = Redis.from_url(
            self._url,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),  # a script whose reply was lost may have run
            max_connections=2**20,
        )
        self._scripts = {name: client.register_script(_PRELUDE + body) for name, body in _SCRIPTS.items()}
        self._client = client
        return client


def _balances(rows: list[list[bytes]]) -> list[Balance]:
    return [Balance(*map(int, row)) for row in rows]
