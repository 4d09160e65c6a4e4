"""Trace and span ids that leave the program's `random` alone."""

from __future__ import annotations

from _random import Random

from opentelemetry.sdk.trace.id_generator import IdGenerator

from lumen_otel.core.system import fork

# OpenTelemetry's generator draws from the global one, so a seeded program would get other numbers, and repeat ids.
# The class beneath `random.Random` also passes none of the seams at which Lumen records the program's draws.
_random = Random()
fork.register(fork.Part.IDS, in_child=_random.seed)


class PrivateIds(IdGenerator):
    def __init__(self, trace_id: int | None = None) -> None:
        self._trace_id = trace_id

    def generate_span_id(self) -> int:
        fork.catch_up()
        return _random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        fork.catch_up()
        return self._trace_id or _random.getrandbits(128) or 1

    def is_trace_id_random(self) -> bool:
        return True
