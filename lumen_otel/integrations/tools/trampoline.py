"""Take hold of a function wherever the program keeps it, by giving it code that asks Lumen before it calls the old.

The new code has the old one's name, place, parameters and kind, and holds it as a constant. It holds nothing of
Lumen's, so a function that is pickled by value still runs where Lumen is not installed.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

# Given the function as it was, and the arguments of a call, it returns what to call with them.
Chooser = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], Callable[..., Any]]

_OLD_CODE, _KEY = "the old code", "the key"  # constants of the template, which are replaced

_PROLOGUE = """
def enclosing({cells}):
    {define} function({parameters}):
        try:
            import sys as _lumen_sys
            _lumen = _lumen_sys.modules.get({module!r})
        except ImportError:  # in a finaliser, as Python exits
            _lumen = None
        _lumen_call = lambda: ({cells})
        _lumen_call = _lumen_call.__class__(
            {old_code!r}, _lumen_call.__globals__, None, None, _lumen_call.__closure__
        )
        _lumen_args, _lumen_kwargs = ({args}), {{{kwargs}}}
        if _lumen:
            _lumen_call = _lumen.chosen({key!r}, _lumen_call, _lumen_args, _lumen_kwargs)
"""
_CALL = "_lumen_call(*_lumen_args, **_lumen_kwargs)"
# Without the hooks: this generator closes the inner one, and would race with an event loop that did so too.
_DELEGATE_ASYNC = f"""_lumen_inner, _lumen_hooks = {_CALL}, _lumen_sys.get_asyncgen_hooks()
        _lumen_sys.set_asyncgen_hooks(None, lambda generator: None)
        _lumen_step = _lumen_inner.asend(None)
        _lumen_sys.set_asyncgen_hooks(*_lumen_hooks)
        while True:
            try:
                _lumen_item = await _lumen_step
            except StopAsyncIteration:
                return
            try:
                _lumen_step = _lumen_inner.asend((yield _lumen_item))
            except BaseException as _lumen_thrown:
                _lumen_step = _lumen_inner.athrow(_lumen_thrown)"""
_BODIES = {
    0: ("def", f"return {_CALL}"),
    inspect.CO_GENERATOR: ("def", f"return (yield from {_CALL})"),
    inspect.CO_COROUTINE: ("async def", f"return await {_CALL}"),
    inspect.CO_ASYNC_GENERATOR: ("async def", _DELEGATE_ASYNC),
}

_numbers = itertools.count()
_by_function: WeakKeyDictionary[FunctionType, Trampoline] = WeakKeyDictionary()
_by_key: WeakValueDictionary[str, Trampoline] = WeakValueDictionary()


class Trampoline:
    """One function's new code. Two closures of one factory may be different tools, so each has its own."""

    def __init__(self, function: FunctionType, choose: Chooser) -> None:
        self.old = old = function.__code__
        self.choose = choose
        key = f"{_KEY} {old.co_filename}:{old.co_firstlineno}:{next(_numbers)}"  # another process must not mistake it
        self.new = _code_around(old, key)
        _by_key[key] = _by_function[function] = self
        function.__code__ = self.new

    def extend_to(self, enclosing: FunctionType) -> None:
        """Give the new code to every such function that `enclosing` makes from now on."""
        enclosing.__code__ = _with_constant(enclosing.__code__, self.old, self.new)


def trampoline_of(function: FunctionType) -> Trampoline | None:
    """Found by the code, which the function may have been made with, or have lost to a reload."""
    keys = (one for one in function.__code__.co_consts if type(one) is str and one.startswith(_KEY))
    return _by_key.get(next(keys, ""))


def own_code(function: FunctionType) -> CodeType:
    trampoline = trampoline_of(function)
    return function.__code__ if trampoline is None else trampoline.old


def detach_all() -> None:
    for function in [*_by_function]:
        function.__code__ = own_code(function)
    _by_function.clear()
    _by_key.clear()


def chosen(key: str, old: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    trampoline = _by_key.get(key)
    return old if trampoline is None else trampoline.choose(old, args, kwargs)


def _code_around(old: CodeType, key: str) -> CodeType:
    given = inspect.getargs(old)
    positional, keywords = given.args[: old.co_argcount], given.args[old.co_argcount :]
    rest = [f"*{given.varargs}"] if given.varargs else []
    named_rest = [f"**{given.varkw}"] if given.varkw else []
    parameters = [*positional, *(rest or ["*"] * bool(keywords)), *keywords, *named_rest]
    if old.co_posonlyargcount:
        parameters.insert(old.co_posonlyargcount, "/")
    define, body = _BODIES[old.co_flags & sum(_BODIES)]
    prologue = _PROLOGUE.format(
        define=define,
        parameters=_listed(parameters),
        cells=_listed(old.co_freevars),
        args=_listed([*positional, *rest]),
        kwargs=_listed([*(f"{name!r}: {name}" for name in keywords), *named_rest]),
        old_code=_OLD_CODE,
        module=__name__,
        key=_KEY,
    )
    new, replaced = _compiled(f"{prologue}        {body}"), {_OLD_CODE: old, _KEY: key}
    new = new.replace(
        co_name=old.co_name,
        co_filename=old.co_filename,
        co_firstlineno=old.co_firstlineno,
        co_flags=new.co_flags | old.co_flags & inspect.CO_ITERABLE_COROUTINE,
        co_consts=tuple(replaced.get(one, one) if type(one) is str else one for one in new.co_consts),
    )
    return new.replace(co_qualname=old.co_qualname) if sys.version_info >= (3, 11) else new


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    tree = ast.parse(source)
    for node in ast.walk(tree):  # a traceback then shows the function's first line, with nothing underlined
        vars(node).update(lineno=1, end_lineno=1, col_offset=-1, end_col_offset=-1)
    return _inner_code(_inner_code(compile(tree, "<lumen>", "exec")))


def _listed(words: list[str] | tuple[str, ...]) -> str:
    return "".join(f"{word}, " for word in words)


def _inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def _with_constant(code: CodeType, old: CodeType, new: CodeType) -> CodeType:
    if code is old:
        return new
    constants = (_with_constant(one, old, new) if isinstance(one, CodeType) else one for one in code.co_consts)
    replaced = tuple(constants)
    is_same = all(one is other for one, other in zip(replaced, code.co_consts, strict=True))
    return code if is_same else code.replace(co_consts=replaced)
