"""Search the program for the functions that tools' names stand for, without running any of its code.

The search starts from the running frames and the program's own modules, and follows references as the garbage
collector does, nearest first. It enters no library's module, and stops after a fixed number of objects.
"""

from __future__ import annotations

import builtins
import gc
import re
import sys
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from inspect import CO_OPTIMIZED
from itertools import islice
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from lumen_otel.core.objects.classes import is_own_class, mro_of, namespace_of
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.recording.callers import frames

_UNSHARED = 3  # references: the frame's, the reader's, and that of `getrefcount`
_LONGEST_LIST = 256  # a longer one is data, and only its start is read
# Modules whose frames only carry the answer, and hold no tools.
_ON_THE_WAY = ("lumen_otel.integrations", "lumen_otel.recording", "lumen_otel.distro", "lumen_otel.tracing", "http")
_NAME_FIELDS = ("name", "tool_name", "_tool_name", "_name", "__name__")
# What a tool's object runs by, where that is no function of the tool's name.
_RUNNING_METHODS = (
    *("__call__", "run", "_run", "arun", "_arun", "run_async"),
    *("execute", "_execute", "forward", "call", "invoke", "handle", "process"),
)
_FUNCTION_FIELDS = re.compile(r"func|fn|call|handler|impl|coroutine|entrypoint|run|execute|wrapped|tool$")
_SEPARATORS = re.compile(r"[\W_]")
_PREFIX = re.compile(r".*(?:[.:/-]|__)(?=\w)")
_LEAVES = frozenset({str, bytes, int, float, bool, type(None), CodeType, FrameType})
_NOT_LOOKED_INSIDE = _LEAVES | {FunctionType, ModuleType, ModuleSpec}  # at the top of a module
_SEQUENCES = frozenset({list, tuple, set, frozenset, deque})
_HOLDERS = frozenset({dict, MethodType, CellType, partial, classmethod, staticmethod})
_PYTHONS_OWN = (GetSetDescriptorType, MemberDescriptorType)
_vars_of_module = namespace_of(ModuleType)["__dict__"].__get__


class Search:
    """One search for several tools. `functions` and `holders` are by the tool's name."""

    def __init__(self, names: Collection[str]) -> None:
        self.functions: dict[str, set[FunctionType]] = {name: set() for name in names}
        self.holders: dict[str, set[type]] = {name: set() for name in names}  # classes of objects with that name
        self._by_spelling: dict[str, list[str]] = {}
        for name in names:  # `getWeather`, `get-weather` and `weather.get_weather` can all be get_weather
            for spelling in {_spelling(name), _spelling(_PREFIX.sub("", name))}:
                self._by_spelling.setdefault(spelling, []).append(name)
        self.module_values: list[object] = []  # those that `in_modules` has yet to look inside
        self._seen: dict[int, object] = {}  # it keeps them alive, so that no id is used twice
        self._is_own_class: dict[type, bool] = {}

    def in_modules(self, modules: list[dict[str, Any]]) -> Search:
        """At the top of each module and in its classes, however large the program is."""
        spellings = {(name, spelled) for name in self.functions for spelled in (name, _snake_case(name))}
        for variables in modules:
            others = [value for value in [*variables.values()] if type(value) not in _NOT_LOOKED_INSIDE]
            classes = [value for value in others if issubclass(type(value), type)]
            self.module_values += others
            for members in (variables, *map(namespace_of, filter(self._is_own, classes))):
                for name, spelled in spellings:
                    if (member := members.get(spelled)) is not None:
                        self.functions[name].update(self._functions_behind(member))
        return self

    def in_any_thread(self) -> None:
        """By name alone, since reading another thread's frames can crash Python. Every function refers to builtins."""
        for function in gc.get_referrers(vars(builtins)):
            if type(function) is FunctionType and function.__name__ in self.functions:
                self._visit(function, FunctionType)

    def run(self, roots: Iterable[object], most: int) -> Search:
        """The program's own objects come first, since a library's, such as a client, can lead to thousands."""
        near, far = deque(roots), deque[object]()
        while most and (near or far):
            is_near = bool(near)
            value = near.popleft() if is_near else far.popleft()
            kind = type(value)
            if kind in _LEAVES or id(value) in self._seen:
                continue
            if is_near and not self._is_near(value, kind):
                far.append(value)
                continue
            self._seen[id(value)] = value
            most -= 1
            try:
                held = self._visit(value, kind)
            except RuntimeError:  # another thread is changing it
                continue
            (near if is_near or self._is_own(kind) else far).extend(held)
        return self

    def _is_near(self, value: Any, kind: type) -> bool:
        if kind is FunctionType:
            return is_programs_own(value.__globals__) or "__wrapped__" in value.__dict__
        if issubclass(kind, type):
            return self._is_own(value)
        return kind in _SEQUENCES or kind in _HOLDERS or self._is_own(kind)

    def _visit(self, value: Any, kind: type) -> Iterable[object]:
        if kind is FunctionType:
            if is_programs_own(value.__globals__):
                with_its_class = value.__qualname__.rpartition("<locals>.")[2]  # as in the tool `Shop_refund`
                for spelled in {value.__name__, with_its_class}:
                    for name in self._by_spelling.get(spelled.replace("_", "").replace(".", "").lower(), ()):
                        self.functions[name].add(value)
            return (*(value.__closure__ or ()), *value.__dict__.values(), *(value.__defaults__ or ()))
        if issubclass(kind, dict):
            return self._visit_table(value)
        if kind in _SEQUENCES:
            return [*islice(value, _LONGEST_LIST)]
        if issubclass(kind, type):
            own = [base for base in mro_of(value) if self._is_own(base)]
            self._visit_holder(value, dict(namespace_of(value)) if own else {})
            return [member for base in own for member in namespace_of(base).values()]
        if issubclass(kind, ModuleType) or not gc.is_tracked(value):
            return ()
        if fields := fields_of(value):
            self._visit_holder(kind, fields)
        return [*fields.values(), *gc.get_referents(value)[:_LONGEST_LIST]]

    def _visit_table(self, table: dict[Any, Any]) -> Iterable[object]:
        is_a_modules = dict.__contains__(table, "__builtins__")
        if is_a_modules and not is_programs_own(table):
            return ()
        for name in self.functions:
            if (entry := dict.get(table, name)) is not None:
                self.functions[name].update(self._functions_behind(entry))
        if type(named := dict.get(table, "name")) is str and named in self.functions:
            self.functions[named].update(self._functions_behind(table))
        return [*islice(dict.values(table), None if is_a_modules else _LONGEST_LIST)]

    def _visit_holder(self, kind: type, fields: dict[str, Any]) -> None:
        for field in _NAME_FIELDS:
            if type(name := fields.get(field)) is str and name in self.functions:
                self.holders[name].add(kind)
                self.functions[name].update(self._functions_behind(fields), self._running_methods(kind))

    def _functions_behind(self, entry: Any, depth: int = 3) -> Iterator[FunctionType]:
        """The program's own functions that calling a table's entry, or a tool's object, comes down to."""
        kind, inner = type(entry), list[object]()
        if kind is FunctionType:
            if is_programs_own(entry.__globals__):
                yield entry
                return
            inner = [entry.__dict__.get("__wrapped__")]
        elif kind in (MethodType, classmethod, staticmethod):
            inner = [entry.__func__]
        elif kind is partial:
            inner = [entry.func]
        elif kind is tuple:
            inner = list(entry[:4])
        elif issubclass(kind, type):
            yield from self._running_methods(entry)
        elif kind not in _LEAVES and not issubclass(kind, ModuleType):
            fields = entry if kind is dict else fields_of(entry)
            inner = [one for field, one in [*fields.items()] if type(field) is str and _FUNCTION_FIELDS.search(field)]
            yield from self._running_methods(kind)
        for one in inner if depth else ():
            yield from self._functions_behind(one, depth - 1)

    def _running_methods(self, kind: type) -> Iterator[FunctionType]:
        for base in filter(self._is_own, mro_of(kind)):
            members = namespace_of(base)
            yield from (method for name in _RUNNING_METHODS if type(method := members.get(name)) is FunctionType)

    def _is_own(self, kind: type) -> bool:
        if (is_own := self._is_own_class.get(kind)) is None:
            is_own = self._is_own_class[kind] = is_own_class(kind)
        return is_own


def _in_frames(stack: Iterable[FrameType], *, with_globals: bool = True) -> Iterator[object]:
    """What the program's functions are working with, and the objects that libraries are working for."""
    for frame in stack:
        is_own = is_programs_own(frame.f_globals)
        if is_own:
            yield from () if frame.f_code.co_name == "<module>" else variables_of(frame).values()
            yield frame.f_globals if with_globals or frame.f_code.co_name == "<module>" else None
        elif frame.f_code.co_argcount and not str(frame.f_globals.get("__name__")).startswith(_ON_THE_WAY):
            variables = variables_of(frame)
            yield from (variables.get(name) for name in frame.f_code.co_varnames[: frame.f_code.co_argcount])


def nearby(names: Collection[str]) -> Search:
    return Search(names).run(_in_frames(frames(), with_globals=False), most=600)


def everywhere(names: Collection[str], modules: list[dict[str, Any]]) -> Search:
    """A framework may ask its model in another task or thread than the one that has the tools."""
    search = Search(names).run(_in_frames(frames()), most=2000)
    if threading.current_thread() is not threading.main_thread():
        search.in_any_thread()
    search.in_modules(modules)
    elsewhere = _in_frames(frame for frame in _frames_of_tasks() if is_programs_own(frame.f_globals))
    return search.run(elsewhere, most=1000).run(search.module_values, most=2000)


def own_modules() -> list[dict[str, Any]]:
    return [_vars_of_module(module) for module in [*sys.modules.values()] if is_own_module(module)]


def _frames_of_tasks() -> Iterator[FrameType]:
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    for task in [*asyncio.all_tasks(loop)][:_LONGEST_LIST] if asyncio and loop else ():
        awaited = task.get_coro()
        while (frame := getattr(awaited, "cr_frame", None)) is not None:
            yield frame
            awaited = awaited.cr_await


def is_own_module(module: object) -> bool:
    variables = _vars_of_module(module) if issubclass(type(module), ModuleType) else {}
    return "__builtins__" in variables and is_programs_own(variables)  # which extensions and namespaces lack


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 the frame keeps a copy of them, which would keep alive what the function lets go of."""
    kept = frame.f_locals
    variables = dict(kept)
    is_a_copy = sys.version_info < (3, 13) and frame.f_code.co_flags & CO_OPTIMIZED
    if is_a_copy and sys.getrefcount(kept) == _UNSHARED and frame.f_trace is None:  # else the program has it too
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars):
            kept.pop(name, None)
    return variables


def fields_of(value: object) -> dict[str, Any]:
    """Only where `__dict__` is Python's own, and not a proxy's property."""
    for base in mro_of(type(value)):
        if (getter := namespace_of(base).get("__dict__")) is not None:
            is_pythons = type(getter) in _PYTHONS_OWN and "__wrapped__" not in namespace_of(base)
            with suppress(TypeError, AttributeError):  # as for other proxies that are written in C
                if is_pythons and type(fields := getter.__get__(value)) is dict:
                    return fields
            break
    return {}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", name).lower()


def _spelling(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()
