"""Wrap a library's methods in every class that implements them, whenever that class is defined."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

from lumen_otel.core.faults import contained
from lumen_otel.integrations.patching import Patches, Wrapper

# By a method's name: what makes the wrapper for one implementation of it.
Methods = Mapping[str, Callable[[Callable[..., Any]], Wrapper]]

_wrapped: WeakSet[Callable[..., Any]] = WeakSet()


def wrap_subclasses(base: type[Any], methods: Methods, patches: Patches) -> None:
    own_hook = vars(base).get("__init_subclass__")

    def on_subclass(kind: type[Any], /, **options: Any) -> None:
        hook = super(base, kind).__init_subclass__ if own_hook is None else own_hook.__get__(None, kind)
        hook(**options)
        if patches.is_on:
            with contained(f"instrumenting {patches.library}"):
                wrap_class(kind, methods, patches)

    patches.add(base, "__init_subclass__", classmethod(on_subclass))
    known = [base]
    for kind in known:
        wrap_class(kind, methods, patches)
        known += type.__subclasses__(kind)


def wrap_class(kind: type[Any], methods: Methods, patches: Patches) -> None:
    """Each method where it is defined, which may be in a mixin."""
    for owner in kind.__mro__:
        for name in methods.keys() & vars(owner).keys():
            original = vars(owner)[name]
            function: Any = original.fget if isinstance(original, property) else getattr(original, "__func__", original)
            is_concrete = inspect.isfunction(function) and not getattr(function, "__isabstractmethod__", False)
            if not is_concrete or isinstance(original, staticmethod) or function in _wrapped:
                continue
            method: Any = _method(function, _Hook(methods[name](function), patches))
            if isinstance(original, property):
                method = original.getter(method)
            elif isinstance(original, classmethod):
                method = classmethod(method)
            for alias in [alias for alias, value in vars(owner).items() if value is original]:
                patches.add(owner, alias, method)


class _Hook:
    def __init__(self, wrapper: Wrapper, patches: Patches) -> None:
        self.wrapper = wrapper
        self.patches = patches

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle sends a script's class whole, perhaps to a machine without Lumen."""
        return type(None), ()


def _method(function: Any, hook: _Hook | None) -> Callable[..., Any]:
    """A plain function, and no proxy: libraries ask with `is` whether a method was overridden, or is an alias."""

    def plain(self: object, /, *args: Any, **kwargs: Any) -> Any:
        bound = function.__get__(self, type(self))
        return hook.wrapper(bound, self, args, kwargs) if hook and hook.patches.is_on else bound(*args, **kwargs)

    async def awaited(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return await plain(self, *args, **kwargs)

    method = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
    _wrapped.add(method)
    return method
