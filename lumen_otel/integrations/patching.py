"""Wrap other libraries' functions when they are imported, in a way that can be undone."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from lumen_otel.core import faults
from lumen_otel.integrations.foreign import owner_and_name

Wrapper = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]


class _Copyable:
    """wrapt's proxies refuse to be copied or pickled, and the functions that they stand for do not."""

    def __copy__(self) -> object:
        return self

    def __deepcopy__(self, memo: object) -> object:
        return self

    def __reduce_ex__(self: Any, protocol: object) -> Any:
        if self._self_instance is not None:
            return getattr, (self._self_instance, self.__name__)
        from pkgutil import resolve_name

        # Not by name alone: pickle wants the same object there, and a class gives a new proxy each time.
        return resolve_name, (f"{self.__module__}:{self.__qualname__}",)


class _BoundWrapped(_Copyable, wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    pass


class _Wrapped(_Copyable, wrapt.FunctionWrapper):  # type: ignore[type-arg]
    __bound_function_wrapper__ = _BoundWrapped


class Patches:
    """One integration's wrappers."""

    def __init__(self, library: str) -> None:
        self.library = library
        self.is_on = True
        self._applied: list[tuple[object, str, object, object]] = []
        self._hooked: set[str] = set()
        self.on_undo: list[Callable[[], None]] = []  # for what is not an attribute

    def beside(self) -> Patches:
        """Another set, which is undone with this one. Each set hooks a module only once."""
        other = Patches(self.library)
        self.on_undo.append(other.undo)
        return other

    def when_imported(self, module: str, patch: Callable[[ModuleType], None]) -> None:
        """Lumen imports no library that the program has not."""

        def hook(imported: ModuleType) -> None:
            if self.is_on:
                with faults.contained(f"instrumenting {self.library}"):
                    patch(imported)

        if module not in self._hooked:  # both SDKs ask for the HTTP clients
            self._hooked.add(module)
            wrapt.register_post_import_hook(hook, module)

    def wrap(self, within: ModuleType | type, path: str, wrapper: Wrapper) -> None:
        """The seams are private, so one that has gone is reported and the program left alone."""
        owner, name = owner_and_name(within, path)
        original = None if owner is None else inspect.getattr_static(owner, name, None)
        if original is None:
            self.report_missing(within, path)
        else:
            # `enabled` turns it off where another library has wrapped it in turn, and it cannot be taken out.
            self.add(owner, name, _Wrapped(original, wrapper, enabled=lambda: self.is_on))

    def wrap_hot(self, within: ModuleType, path: str, wrapper: Wrapper) -> None:
        """For a plain function or method that every HTTP request passes. wrapt would make a proxy at each call."""
        owner, name = owner_and_name(within, path)
        original = None if owner is None else inspect.getattr_static(owner, name, None)
        is_plain = hasattr(original, "__get__") and not isinstance(original, wrapt.FunctionWrapper)
        if original is None or not is_plain or inspect.iscoroutinefunction(original):
            self.wrap(within, path, wrapper)
            return

        def function(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, None, args, kwargs) if self.is_on else original(*args, **kwargs)

        def method(instance: object, /, *args: Any, **kwargs: Any) -> Any:
            wrapped = original.__get__(instance, owner)
            return wrapper(wrapped, instance, args, kwargs) if self.is_on else wrapped(*args, **kwargs)

        replacement = method if isinstance(owner, type) else function
        replacement.__module__ = within.__name__  # for pickle, since a method written in C names none
        self.add(owner, name, functools.wraps(original)(replacement))

    def report_missing(self, within: ModuleType | type, *paths: str) -> None:
        for path in paths:
            faults.report(
                f"unsupported {self.library}",
                f"this version of {self.library} is not recorded, because {within.__name__}.{path} is gone. "
                "The program is not affected. Upgrade Lumen.",
            )

    def add(self, owner: Any, name: str, value: object) -> None:
        self._applied.append((owner, name, vars(owner).get(name), value))
        setattr(owner, name, value)

    def undo(self) -> None:
        self.is_on = False
        while self.on_undo:
            self.on_undo.pop()()
        while self._applied:
            owner, name, original, value = self._applied.pop()
            if vars(owner).get(name) is value:
                delattr(owner, name) if original is None else setattr(owner, name, original)
