"""Stand between the program and `random`, `uuid` and `tempfile`. The real value is always drawn first.

`secrets`, `os.urandom` and `SystemRandom` pass none of these seams.
"""

from __future__ import annotations

import _random
import os
import random
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from lumen_otel.core.faults import contained
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.integrations.chance.callers import caller_of
from lumen_otel.integrations.chance.compiled import teach_numba
from lumen_otel.integrations.chance.tasks import follow_lanes
from lumen_otel.integrations.patching import Patches
from lumen_otel.integrations.tools.trampoline import Trampoline, detach_all
from lumen_otel.recording import current, destination
from lumen_otel.recording.callers import frames, module_of
from lumen_otel.recording.chance import generators, shown
from lumen_otel.recording.chance.lanes import HOT_LOOP_ENDS, MAIN_LANE, Draw, Family, HotLoop, Lane, Scope, current_lane
from lumen_otel.recording.chance.log import ChanceLog, before_write, log_of
from lumen_otel.recording.otel_compat import get_context
from lumen_otel.recording.outside import is_admitted
from lumen_otel.recording.recorder import WITHIN_KEY
from lumen_otel.recording.steps.io_call import io_recorder
from lumen_otel.storage.requests.chance import Stream

_FEWEST_FOR_A_SECRET = 100_000  # possible numbers, as of a six-digit code
_SMALLEST_ALPHABET = 10
_DRAWING = "recording a draw"
_TEMPORARY_NAME = re.compile(r"[a-z0-9_]{8}")

_shared: random.Random = vars(random)["_inst"]
_real_random, _real_getrandbits = _random.Random.random, _random.Random.getrandbits
_real_randbelow: Callable[[random.Random, int], int] = vars(random.Random)["_randbelow"]
_get_lane = current_lane.get
_wanted_path: ContextVar[str | None] = ContextVar("lumen_wanted_path", default=None)


def follow_chance(common: Patches) -> None:
    patches = common.beside()
    generators.meet(_shared)
    for name, method in (("random", _draw_float), ("getrandbits", _draw_bits), ("_randbelow", _draw_below)):
        patches.add(random.Random, name, method)
    _draw_float.__module__ = _draw_bits.__module__ = "random"  # for pickle, since a method written in C names none
    _rebind(patches)
    # By their code, which also reaches what was imported by name, or given as a `default_factory`.
    held: list[tuple[Any, Any]] = [
        (vars(random.Random)[name], _watch_state) for name in ("seed", "getstate", "setstate")
    ]
    held += [(vars(uuid).get(name), _uuid_maker) for name in ("uuid1", "uuid4", "uuid6", "uuid7")]
    for function, chooser in held:
        if type(function) is FunctionType:  # and no mock
            Trampoline(function, chooser)
    patches.when_imported(
        "tempfile", partial(patches.wrap_hot, path="_RandomNameSequence.__next__", wrapper=_next_name)
    )
    follow_lanes(patches.beside())
    destination.listeners.append(_before_write)
    patches.on_undo += [detach_all, generators.forget_all, MAIN_LANE.unmute]
    patches.on_undo.append(partial(destination.listeners.remove, _before_write))


def _rebind(patches: Patches) -> None:
    """These two are methods written in C, which `random` and those who import them by name have bound already."""
    bound = {method.__name__: method.__get__(_shared) for method in (_real_random, _real_getrandbits)}
    forms = {name: (real, getattr(_shared, name)) for name, real in bound.items()}
    patches.when_imported("numba.cpython.randomimpl", partial(teach_numba, forms))
    modules = [module for module in [*sys.modules.values()] if type(module) is ModuleType]
    for module in (random, *(module for module in modules if is_programs_own(vars(module)))):
        for name, value in [*vars(module).items()]:
            if type(value) is type(len) and value == bound.get(value.__name__):
                patches.add(module, name, getattr(_shared, value.__name__))


def _before_write(entries: Any) -> None:
    before_write(current.recorder, entries)


class _Drawing(NamedTuple):
    """A draw that counts, and what it was when it was recorded."""

    log: ChanceLog
    scope: Scope
    draw: Draw
    recorded: str | None

    def keep(self, value: str, identifier: shown.Identifier | None = None) -> None:
        self.draw.value, self.draw.identifier = value, identifier
        self.log.keep(self.scope, self.draw)

    def may_store_from(self, generator: random.Random) -> bool:
        return (self.log.is_for_a_test and generator is _shared) or generators.may_store(generator)


def _drawing(family: Family, caller: str | None, source: str, generator: Any = None) -> _Drawing | None:
    """Where no draw counts, or too many have come, later ones take a short cut."""
    context = get_context()
    if caller is None or (recorder := io_recorder(context)) is None:
        if generator is not None:
            generators.drawn_from(generator, None)
        is_lasting = not is_admitted.get() or WITHIN_KEY in context  # else the context will outlast the reason
        if caller is not None and current.recorder is not None and is_lasting:
            _mute(family)
        return None
    log = log_of(recorder)
    log.has_counted = True
    owner = log.owner_in(context)
    scope, lane = log.lane_of(owner)
    if generator is not None:
        generators.drawn_from(generator, lane, is_the_main=owner is None and lane is scope.root)
    if scope.recorded is None:
        log.find_recorded(scope, owner)
    stream = Stream(lane.path, caller, source)
    if not lane.takes(family, scope):
        if lane.has_just_run_out(family):
            _drop_the_loop(scope, stream)
        if family == "floats":
            loop = lane.hot_loop = lane.hot_loop or _hot_loop(log, scope, lane, generator)
            loop.context, _get_lane().shortcut = context, loop
        _mute(family)
        return None
    draw = lane.next_draw(stream, scope.runs_begun)
    return _Drawing(log, scope, draw, log.recorded_value(scope, draw))


def _mute(family: Family) -> None:
    _get_lane().muted[family] = get_context()


def _hot_loop(log: ChanceLog, scope: Scope, lane: Lane, generator: random.Random) -> HotLoop:
    lane.hot_loops += 1
    loop = HotLoop(generator, stream := Stream(lane.path, "", f"loop {lane.hot_loops}"))
    for number in (scope.recorded or {}).get(stream, ()):
        value = log.recorded_value(scope, Draw(stream, number, number))
        if (recorded := _as_float(value)) is not None:
            loop.recorded[number] = recorded
    scope.hot_loops.append(loop)
    return loop


def _drop_the_loop(scope: Scope, stream: Stream) -> None:
    """It cannot be repeated whole. Its first values may have been for something else."""
    with scope.lock:
        scope.stop_waiting_for([draw for draw in [*scope.waiting] if draw.stream == stream][HOT_LOOP_ENDS:])


# `random`


@wraps(_real_random)
def _draw_float(self: random.Random, /) -> float:
    loop = _get_lane().shortcut
    if loop.generator is self and loop.context is get_context():
        value = _real_random(self)
        loop.count += 1
        if loop.recorded:
            value = loop.recorded.get(loop.count, value)
        loop.latest.append(value)
        return value
    if _get_lane().muted.get("floats") is get_context() or type(self) is not random.Random:
        return _real_random(self)
    generators.meet(self)
    value = _real_random(self)
    with contained(_DRAWING):
        return _float_drawn(self, value, sys._getframe(1))
    return value


def _float_drawn(generator: random.Random, value: float, frame: FrameType) -> float:
    method, caller = _method_and_caller(frame)
    source = "random" if method is None else method.f_code.co_name
    if (drawing := _drawing("floats", caller, source, generator)) is None:
        return value
    recorded = _as_float(drawing.recorded)
    value = value if recorded is None else recorded
    if source == "choices" and method is not None and (given := method.f_locals)["cum_weights"] is None:
        drawing.draw.character = _character(given["population"], int(value * given["n"]))
    if drawing.may_store_from(generator):
        drawing.keep(value.hex())
    return value


def _draw_below(self: random.Random, n: int) -> int:
    if _get_lane().muted.get("integers") is get_context() or type(self) is not random.Random:
        return _real_randbelow(self, n)
    generators.meet(self)
    value = _real_randbelow(self, n)
    with contained(_DRAWING):
        return _integer_drawn(self, value, n, sys._getframe(1))
    return value


@wraps(_real_getrandbits)
def _draw_bits(self: random.Random, k: int, /) -> int:
    if _get_lane().muted.get("integers") is get_context() or type(self) is not random.Random:
        return _real_getrandbits(self, k)
    generators.meet(self)
    value = _real_getrandbits(self, k)
    with contained(_DRAWING):
        frame = sys._getframe(1)
        if frame.f_code.co_name != "_randbelow_with_getrandbits" and k <= 8192:
            return _integer_drawn(self, value, 1 << k, frame)
    return value


def _integer_drawn(generator: random.Random, value: int, bound: int, frame: FrameType) -> int:
    method, caller = _method_and_caller(frame)
    source = "getrandbits" if method is None else method.f_code.co_name
    if (drawing := _drawing("integers", caller, source, generator)) is None:
        return value
    with suppress(ValueError):
        if drawing.recorded is not None and 0 <= (recorded := int(drawing.recorded, 16)) < bound:
            value = recorded
    if not drawing.may_store_from(generator):
        return value
    given: Any = {} if method is None or source == "shuffle" else method.f_locals
    choices = given.get("seq") if source == "choice" else given.get("population")
    if given.get("counts") is not None:  # the value is no index of them
        choices = None
    identifier, number = None, _number_given(source, given, choices, value)
    if bound < _FEWEST_FOR_A_SECRET:
        is_a_digit = bound == 10 and number == value
        drawing.draw.character = str(value) if is_a_digit else _character(choices, value, given.get("pool"))
    elif source == "randbytes":
        identifier = shown.some_bytes(hex(value), value.to_bytes(given["n"], "little"))
    elif number is not None:
        identifier = shown.number(hex(value), abs(number))
    drawing.keep(hex(value), identifier)
    return value


def _number_given(source: str, given: Any, choices: object, value: int) -> int | None:
    """What the program gets, if that is a number and not an item of its own."""
    if source == "getrandbits":
        return value
    if source == "randint":
        return int(given["a"]) + value
    if source == "randrange":
        return value if given["stop"] is None else int(given["start"]) + int(given["step"]) * value
    return int(given.get("pool", choices)[value]) if type(choices) is range else None


def _method_and_caller(frame: FrameType) -> tuple[FrameType | None, str | None]:
    """The function of `random` that was called, unless it was this very seam."""
    method, outer = None, frame
    while outer.f_globals is vars(random) and outer.f_back is not None:
        method, outer = outer, outer.f_back
    return method, caller_of(outer)


def _character(choices: Any, at: int, still_unused: list[Any] | None = None) -> str | None:
    """The chosen item, if the choices are an alphabet."""
    if type(choices) not in (str, list, tuple) or len(choices) < _SMALLEST_ALPHABET:
        return None
    item = (still_unused or choices)[at]
    return item if type(item) is str and len(item) == 1 else None


def _as_float(stored: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        if stored is not None and 0 <= (value := float.fromhex(stored)) < 1:
            return value
    return None


def _watch_state(method: FunctionType, args: Any, kwargs: Any) -> FunctionType:
    if type(generator := args[0]) is random.Random:
        if method.__name__ == "seed":
            generators.seeded(generator, None if args[1] is None or _is_a_servers_seeding() else args[1])
        elif method.__name__ == "getstate":
            generators.state_was_taken(generator)
        else:
            generators.state_was_set(generator)
    return method


def _is_a_servers_seeding() -> bool:
    """These seed each new worker from `os.urandom`, and keep no seed that the program could count on."""
    return any(module_of(frame) in ("gunicorn.util", "tornado.process") for frame in islice(frames(), 8))


# `uuid` and `tempfile`


def _uuid_maker(make: FunctionType, args: Any, kwargs: Any) -> Callable[..., uuid.UUID]:
    return partial(_draw_uuid, make)


def _draw_uuid(make: FunctionType, /, *args: Any, **kwargs: Any) -> uuid.UUID:
    made: uuid.UUID = make(*args, **kwargs)
    with contained(_DRAWING):
        if _get_lane().muted.get("ids") is not get_context():
            caller = caller_of(sys._getframe(1))
            if (drawing := _drawing("ids", caller, make.__name__)) is not None:
                with suppress(ValueError):
                    if drawing.recorded is not None:
                        made = uuid.UUID(int=shown.completed_uuid(drawing.recorded, made.int), is_safe=made.is_safe)
                drawing.keep("", shown.Uuid(made.int, library=(caller or "").rpartition(":")[0]))
        recorder = current.recorder
        if recorder is not None and recorder.gates and (source := log_of(recorder).source) is not None:
            source.made_uuid(made.hex)
    return made


def _next_name(wrapped: Callable[[], str], names: object, args: Any, kwargs: Any) -> str:
    name = wrapped()
    with contained(_DRAWING):
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_globals.get("__name__") != "tempfile":
            frame = frame.f_back
        if frame is not None and frame.f_code.co_name in ("_mkstemp_inner", "mkdtemp", "mktemp"):
            return _name_drawn(name, frame)
    return name


def _name_drawn(name: str, maker: FrameType) -> str:
    given, outer = maker.f_locals, maker
    while outer.f_globals is maker.f_globals and outer.f_back is not None:
        outer = outer.f_back
    start = os.path.join(os.fsdecode(given["dir"]), os.fsdecode(given.get("pre", given.get("prefix", ""))))
    source = None if current.recorder is None else log_of(current.recorder).source
    if given["seq"] > 0:  # the name is taken, as by what the recorded run left behind
        if source is not None and (wanted := _wanted_path.get()) is not None:
            source.stands_for(start + name if len(wanted) > len(name) else name, wanted)
            source.stands_for(name, wanted[-len(name) :])
        return name
    drawing = _drawing("ids", caller_of(outer), "tempfile")
    wanted = None if drawing is None else drawing.recorded
    _wanted_path.set(wanted)
    if source is not None and wanted is not None and _TEMPORARY_NAME.fullmatch(wanted[-8:]):
        name = wanted[-8:]
        if wanted not in (name, start + name):
            source.stands_for(start + name, wanted)
    if drawing is not None:
        drawing.keep("", shown.TemporaryName(name, start + name))
    return name
