"""What a found tool keeps in memory between calls: the variables that its code, and the code that it calls, name.

The program did not ask for its function to be replayed, so a cart that the tool fills must be full afterwards too.
"""

from __future__ import annotations

import gc
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache, partial
from itertools import chain, islice
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

from lumen_otel.core.objects import loaded
from lumen_otel.core.objects.classes import class_name, is_own_class, mro_of, namespace_of
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.integrations.frameworks.shared_state import Change, Snapshot, repeat
from lumen_otel.integrations.tools.finder import fields_of, is_own_module
from lumen_otel.integrations.tools.trampoline import own_code

MOST_OBJECTS = 2000  # in one variable; of a larger one, only the entries that the call names are compared
_MOST_REACHED = 128  # functions, classes, modules and objects
_DEEPEST_ENTRY = 3
_CONTAINERS = (dict, list, tuple, set, deque)
_SCALARS = frozenset({str, bytes, int, float, bool, type(None), Decimal, date, datetime})
_NO_STATE = (type, ModuleType, FunctionType)
_NAMES_ANY_FIELD = frozenset({"getattr", "setattr", "vars", "__dict__"})
_CALLED_UNNAMED = ("__call__", "__init__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__setitem__")
_SELF, _CLOSURE, _PROCESS = "self", "(closure)", "(process)"


class KeptState:
    """Made as a call begins. It tells what the call changed, or makes the changes of a recorded one."""

    def __init__(self, function: FunctionType, instance: object, tool: str, arguments: Mapping[str, object]) -> None:
        self._reach = reach = _Reach(function, instance, tool, arguments.values())
        reach.places |= {f"({name})": fields_of(value) for name, value in arguments.items() if is_a_context(value)}
        keys = reach.names | reach.texts | {value for value in arguments.values() if type(value) is str}
        self._views = {}
        for place in reach.places:
            is_all = place == _CLOSURE or (place == _SELF and not _NAMES_ANY_FIELD.isdisjoint(reach.names))
            self._views[place] = _View(partial(reach.variables_in, place), None if is_all else reach.names, keys)
        self._snapshot = Snapshot({place: view.values for place, view in self._views.items()})
        self._folder = os.getcwd() if "chdir" in reach.names else None

    def changes(self) -> list[Change]:
        """A client or connection that the tool made for later is left out: the next real call makes it again."""
        for view in self._views.values():
            view.refresh()
        changes = [change for change in self._snapshot.changes() if change[0] != "unrecordable"]
        if self._folder is not None and os.getcwd() != self._folder:
            changes.append(("set", [_PROCESS], {"folder": os.path.relpath(os.getcwd(), self._folder)}))
        return changes

    def repeat(self, changes: list[Change], stop: Callable[[str], NoReturn]) -> None:
        for change in changes:
            how, (place, *inside), field = change
            ((name, value),) = field.items()
            if place == _PROCESS:
                if not os.path.isdir(value):
                    stop(f"it changed the working directory to {value}, which is not there")
                os.chdir(value)
                continue
            repeat([change], {place: self._reach.variables_in(place)}, stop)
            if how == "set" and not inside:
                self._reach.assign(place, name, value)


class _Reach:
    """The program's functions that one function may call, as far as names tell, and where they keep variables."""

    def __init__(self, function: FunctionType, instance: object, tool: str, arguments: Iterable[object]) -> None:
        self.names = {tool, *_CALLED_UNNAMED}  # a dispatcher looks the tool up by its name
        self.texts: set[str] = set()
        self.places: dict[str, Any] = {}  # a dict of variables, a class, or for the closure its cells
        self._cells: dict[str, CellType] = {}
        self._namespaces: list[Mapping[Any, Any]] = []
        self._seen: dict[int, object] = {}
        self.places[_CLOSURE] = self._cells
        if is_own_class(type(instance)):
            self.places[_SELF] = fields_of(instance)
        self._add_function(function)  # which, if it is named, may be an installed package's
        for given in (instance, *arguments):
            self._add(given)
        known = 0
        while known != len(self._seen) + len(self.names):
            known = len(self._seen) + len(self.names)
            for variables in self._namespaces:
                for name in sorted(name for name in self.names if name in variables):
                    self._add(variables.get(name))

    def variables_in(self, place: str) -> dict[str, Any]:
        """A copy, for a closure or a class. The code may have been edited, and no longer lead to a module."""
        holder = self.places.get(place)
        if holder is None:
            return vars(module) if is_own_module(module := sys.modules.get(place)) else {}
        if holder is self._cells:
            return {name: held[0] for name, cell in self._cells.items() if (held := gc.get_referents(cell))}
        return holder if type(holder) is dict else dict(namespace_of(holder))

    def assign(self, place: str, name: str, value: object) -> None:
        """Where `variables_in` gives only a copy."""
        holder = self.places.get(place)
        if holder is self._cells and name in holder:
            holder[name].cell_contents = value
        elif isinstance(holder, type):
            type.__setattr__(holder, name, value)

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _SCALARS or id(value) in self._seen or len(self._seen) >= _MOST_REACHED:
            return
        self._seen[id(value)] = value
        inner: Iterable[object] = ()
        if kind is FunctionType and is_programs_own(value.__globals__):
            self._add_function(value)
        elif kind in (MethodType, classmethod, staticmethod):
            inner = (value.__func__, value.__self__ if kind is MethodType else None)
        elif kind is property:
            inner = (value.fget, value.fset)
        elif kind is dict:
            self._namespaces.append(value)
        elif issubclass(kind, ModuleType):
            if is_own_module(value):
                self._add_place(str(fields_of(value).get("__name__")), fields_of(value))
        elif issubclass(kind, type):
            if is_own_class(value):
                self._add_place(f"{namespace_of(value).get('__module__')}:{value.__qualname__}", value)
                inner = mro_of(value)
        elif is_own_class(kind):
            self._namespaces.append(fields_of(value))
            inner = (kind,)
        else:
            inner = (fields_of(value).get("__wrapped__"),)
        for one in inner:
            self._add(one)

    def _add_function(self, function: FunctionType) -> None:
        code = own_code(function)
        names, texts = _words_in(code)
        self.names |= names
        self.texts |= texts
        self._add_place(str(function.__globals__.get("__name__")), function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._cells.setdefault(name, cell)
            for held in gc.get_referents(cell):
                self._add(held)

    def _add_place(self, name: str, holder: Any) -> None:
        if name not in self.places:
            self.places[name] = holder
            self._namespaces.append(holder if type(holder) is dict else namespace_of(holder))


class _View:
    """The part of some variables that is compared. With no `names` it is all of them."""

    def __init__(
        self, read: Callable[[], dict[Any, Any]], names: Collection[str] | None, keys: set[str], depth: int = 0
    ) -> None:
        self._read, self._names = read, names
        self.values: dict[str, Any] = {}
        self._large: dict[str, _View] = {}
        variables = read()
        self._size = len(variables) if depth else None
        for name, value in self._named_in(variables).items():
            if _is_state(value):
                self.values[name] = value
            elif depth < _DEEPEST_ENTRY and _has_entries(value):
                self._large[name] = _View(partial(loaded.fields, value), keys, keys, depth + 1)
                self.values[name] = self._large[name].values

    def refresh(self) -> None:
        variables = self._read()
        now = self._named_in(variables)
        if self._size is not None:  # new entries come last, under keys such as an id that the tool made
            added = _first(max(len(variables) - self._size, 0), reversed, variables.items())
            now |= {key: value for key, value in reversed(added) if type(key) is str}
        for name in self.values.keys() - now.keys():
            del self.values[name]
        for name, value in now.items():
            if name in self._large and not _is_state(value):
                self._large[name].refresh()
            elif self.values.get(name, self) is not value and _is_state(value):
                self.values[name] = value

    def _named_in(self, variables: dict[Any, Any]) -> dict[str, Any]:
        if self._names is None:
            return dict(variables)
        found = ((name, variables.get(name, self)) for name in self._names if name in variables)
        return {name: value for name, value in sorted(found, key=lambda item: item[0]) if value is not self}


def is_a_context(value: object) -> bool:
    """What a framework gives a tool beside the model's arguments: its ids, timers and clients, and the run's state."""
    kind = type(value)
    return kind not in _SCALARS and class_name(kind).endswith("Context") and not is_own_class(kind)


@lru_cache(maxsize=512)
def _words_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The names that it uses, and its string constants."""
    names, texts = {*code.co_names}, {one for one in code.co_consts if type(one) is str}
    for inner_names, inner_texts in (_words_in(one) for one in code.co_consts if isinstance(one, CodeType)):
        names |= inner_names
        texts |= inner_texts
    return frozenset(names), frozenset(texts)


def _is_state(value: object) -> bool:
    """Plain data, or an object of the program's own, that is small enough to compare at every call."""
    if not _holds_state(value):
        return type(value) in _SCALARS
    waiting, left = [value], MOST_OBJECTS
    for holder in waiting:
        held = _held_by(holder)
        left -= len(held)
        if left < 0:
            return False
        waiting += filter(_holds_state, held)
    return True


def _has_entries(value: object) -> bool:
    return type(value) is dict or (_holds_state(value) and not issubclass(type(value), _CONTAINERS))


def _held_by(holder: Any) -> list[Any]:
    base = next((base for base in _CONTAINERS if issubclass(type(holder), base)), None)
    if base is None or base is dict:
        return _first(MOST_OBJECTS + 1, iter, dict.values(fields_of(holder) if base is None else holder))
    return _first(MOST_OBJECTS + 1, base.__iter__, holder)


def _first(most: int, iterate: Callable[[Any], Iterator[Any]], container: Any) -> list[Any]:
    """The iterator is made and read in one instruction, so that no other thread changes the container between."""
    return [*islice(chain.from_iterable(map(iterate, (container,))), most)]


def _holds_state(value: object) -> bool:
    kind = type(value)
    if kind in _SCALARS:
        return False
    return issubclass(kind, (*_CONTAINERS, SimpleNamespace)) or (not issubclass(kind, _NO_STATE) and is_own_class(kind))
