"""Wrap a library's methods in every class that implements them, whenever that class is defined."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.integrations.patching import Patches, Wrapper, is_wrapped

# By a method's name: what makes the wrapper for one implementation of it.
Methods = Mapping[str, Callable[[Callable[..., Any]], Wrapper]]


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
            method = vars(owner)[name]
            if getattr(method, "__isabstractmethod__", False):
                continue
            if isinstance(method, property):
                if method.fget is not None and not is_wrapped(method.fget):
                    getter = patches.wrapped(method.fget, _as_method(methods[name](method.fget)))
                    patches.add(owner, name, method.getter(getter))
            elif (callable(method) or isinstance(method, classmethod)) and not is_wrapped(method):
                patches.wrap(owner, name, methods[name](getattr(method, "__func__", method)))


def _as_method(wrapper: Wrapper) -> Wrapper:
    """A property calls its getter as a plain function."""
    return lambda getter, _, args, kwargs: wrapper(getter.__get__(args[0]), args[0], (), {})
