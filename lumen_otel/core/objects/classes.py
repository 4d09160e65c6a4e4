"""What a class says of its instances: data and of which form, a handle, or something that cannot be read."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, TypeGuard, TypeVar

from lumen_otel.core.system.own_code import is_programs_own

T = TypeVar("T")

# Libraries' classes whose slots are known to be all of them.
SLOTTED = ("langgraph.types:Send", "langgraph.store.base:Item", "langgraph.store.base:SearchItem")
FROZEN_DICT = "builtins:frozendict"  # from Python 3.15, and no subclass of dict
CONTAINERS = (OrderedDict, dict, list, tuple, str, set, frozenset, deque, int, float, bytes)

# The tables are of names, so that nothing is imported. A name is the package's, since libraries move their modules.
_FORMS = {
    "sqlite3:Row": "row",
    "sqlalchemy:Row": "row",
    "sqlalchemy:RowMapping": "row",
    "requests:Response": "loaded",
    "httpx:Response": "loaded",
    "httpx2:Response": "loaded",
    "django:QuerySet": "loaded",
    "django:LazyObject": "loaded",
    "django:Model": "entity",
    "peewee:Model": "entity",
    "sqlalchemy:InstrumentedList": "loaded",
    "sqlalchemy:InstrumentedSet": "loaded",
    "sqlalchemy:KeyFuncDict": "loaded",
    "builtins:mappingproxy": "view",
    "builtins:dict_keys": "view",
    "builtins:dict_values": "view",
    "builtins:dict_items": "view",
}
_SPELLED = (  # `kind(str(value))` makes them again
    r"ipaddress:IPv[46](Address|Network|Interface)|zoneinfo:ZoneInfo|bson:ObjectId|(httpx2?|yarl):URL"
    r"|pydantic(_core)?:(Any|AnyHttp|Http|File)?Url"
)
_PLAIN_BASES = (  # all that they hold is in attributes
    r"builtins:object|abc:ABC|typing(_extensions)?:(Generic|Protocol)|(_collections_abc|collections):\w+|types:SimpleNamespace"
    r"|subprocess:CompletedProcess|argparse:(Namespace|_AttributeHolder)|pydantic:(BaseModel|Representation)"
    r"|msgspec:(Struct|_StructMixin)|contextlib:Abstract\w+"
)
_HANDLES = (
    r"builtins:(type|module|function|method|builtin_function_or_method|ellipsis)|pydantic:_?Secret\w*"
    r"|(_thread|threading|_?queue|logging|_?socket|_?ssl|_?contextvars|opentelemetry|_?random):\w+"
    r"|(asyncio|anyio|trio|multiprocessing):\w*(Event|Queue|Condition|Loop|Group)|unittest:NonCallableMock"
    r"|numpy:(Generator|RandomState)"
    r"|(agents|pydantic_ai|langgraph|langchain\w*|google|mcp|fastmcp|strands|llama_index|workflows|smolagents|crewai)"
    r":(\w*(RunContext|ToolContext|Runtime|Agent)|(Readonly|Invocation|Request)?Context|RunContextWrapper|Runnable)"
    r"|\w+:(NotGiven|Omit|Sentinel|CancellationToken|WebSocket)"
)
_HANDLE_NAMES = (
    r"(?i)(client|connection|session|sessionmaker|engine|pool|cursor|lock|semaphore|logger|context|executor|store|saver"
    r"|database|driver|transport|manager|service|provider|producer|consumer|console|browser|api|gateway|credentials)$"
)
_OWN_CLIENT_NAMES = r"(?i)(client|connection|api|gateway|pool|engine|service|database|db|driver|transport|provider)$"
_DATA_SOURCES = {"collections:Mapping", "django:BaseManager"}  # whatever they are called
_HANDLE_METHODS = (
    *("commit", "cursor", "executemany", "connect", "acquire", "ping", "execute_command", "perform_request"),
    *("insert_one", "upsert", "similarity_search"),
)
_READING_METHODS = ("read", "save", "content", "json", "result", "__iter__", "__aiter__", "__getitem__", "__array__")
_CLOSING_METHODS = ("close", "aclose", "__exit__", "__aexit__", "__del__")
_LAZY_METHODS = ("__getattr__", "__iter__", "__aiter__", "__getitem__", "__len__")
_MOST_REMEMBERED = 4096
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9

# Past a metaclass, which may have descriptors of its own.
mro_of, namespace_of, _module_of, _qualified_name_of, _flags_of = (
    vars(type)[name].__get__ for name in ("__mro__", "__dict__", "__module__", "__qualname__", "__flags__")
)
_known: dict[int, Class] = {}


def class_name(kind: type) -> str:
    return f"{_module_of(kind)}:{_qualified_name_of(kind)}"


def is_instance(value: object, kind: type[T]) -> TypeGuard[T]:
    """`isinstance` also asks for `__class__`, which makes a lazy proxy load."""
    return issubclass(type(value), kind)


def class_of(value: object) -> Class:
    return _known.get(id(type(value))) or described(type(value))


def described(kind: type) -> Class:
    if (found := _known.get(id(kind))) is None:
        if len(_known) >= _MOST_REMEMBERED:
            _known.clear()
        found = _known[id(kind)] = Class(kind)
    return found


class Class:
    """One class, looked at once. Its instances are read through Python's own storage, never through the class."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.name = class_name(kind)
        self._bases: tuple[type, ...] = mro_of(kind)
        self.lineage = [f"{str(_module_of(base)).partition('.')[0]}:{_qualified_name_of(base)}" for base in self._bases]
        self.is_own = is_own_class(kind)
        self.container: Any = next((base for base in CONTAINERS if issubclass(kind, base)), None)
        self.slots: dict[str, Any] = {
            name: slot
            for base in reversed(self._bases)
            if "__slots__" in namespace_of(base) or "__struct_fields__" in namespace_of(base)
            for name, slot in namespace_of(base).items()
            if type(slot) is MemberDescriptorType and not name.startswith("__")
        }
        storage = (namespace_of(base).get("__dict__") for base in reversed(self._bases))
        self._storage: Any = next(
            (one for one in storage if type(one) in (GetSetDescriptorType, MemberDescriptorType)), None
        )
        self.is_lazy = self._has_any(_LAZY_METHODS)
        self.is_descriptor = self._has_any(("__get__",))
        # Such as `os.stat_result`. Python lets nobody subclass one.
        self.is_struct_sequence = self.container is tuple and not self.is_own and self._has_any(("n_sequence_fields",))
        self._has_client_name = bool(re.search(_OWN_CLIENT_NAMES, self.name))
        self._closes = self._has_any(_CLOSING_METHODS)
        self.form = self._form()
        self._may_be_own_client = self.form in ("object", "dataclass", "pydantic") and self._has_own_methods()
        self.fields = [field.name for field in dataclasses.fields(kind)] if self.form == "dataclass" else []

    def attribute(self, name: str, default: object = None) -> Any:
        """As the class holds it: a descriptor is not called."""
        return next((names[name] for names in map(namespace_of, self._bases) if name in names), default)

    def dictionary(self, value: object) -> dict[str, Any]:
        """The instance's very own, or an empty one."""
        found = None if self._storage is None else self._storage.__get__(value)
        return found if is_instance(found, dict) else {}

    def attributes(self, value: object) -> dict[str, Any]:
        found = dict(dict.items(self.dictionary(value)))
        found.pop("__orig_class__", None)  # which `Box[int]()` leaves
        for name, slot in self.slots.items():
            with suppress(AttributeError):  # not set
                found[name] = slot.__get__(value)
        return found

    def store(self, value: object, name: str, item: object) -> None:
        if name in self.slots:
            self.slots[name].__set__(value, item)
        elif self._storage is None:
            raise AttributeError(f"{self.name} has no attribute `{name}`")
        else:
            self.dictionary(value)[name] = item

    def is_handle(self, value: object) -> bool:
        """The program's own `Client` may be a customer, so it is one only if it holds a way in, and has no id."""
        if not self._may_be_own_client:
            return self.form == "handle"
        held = self.attributes(value)
        if not any(map(names_a_secret, held)):
            has_connection = any(_is_connection(name) or class_of(item).form == "handle" for name, item in held.items())
            is_client = self._has_client_name and (self._closes or has_connection or any(map(_is_address, held)))
        else:
            is_client = self._has_client_name or any(map(_is_address, held))
        return is_client and not any(map(_is_id, held))

    def _form(self) -> str:
        kind, package = self.kind, self.lineage[0].partition(":")[0]
        if issubclass(kind, Enum):
            return "enum"
        if issubclass(kind, BaseException):
            return "exception"
        if issubclass(kind, PurePath):
            return "path"
        if self.attribute("_sa_class_manager") is not None:
            return "entity"
        if known := next(filter(None, map(_FORMS.get, self.lineage)), None):
            return known
        if issubclass(kind, tuple) and type(self.attribute("_fields")) is tuple:
            return "namedtuple"
        if package in ("numpy", "pandas") and self.container is not str and ".random." not in self.name:
            return package
        if re.fullmatch(_SPELLED, self.lineage[0]):
            return "spelled"
        if self.name in SLOTTED:
            return "slots"
        if self.name == FROZEN_DICT:
            return "subclass"
        foreign = [name for base, name in zip(self._bases, self.lineage, strict=True) if not is_own_class(base)]
        if kind is object or _any_match(_HANDLES, foreign):
            return "handle"
        is_model = self._has_all(("__pydantic_validator__", "model_construct"))
        if is_model or (self._has_all(("__dataclass_fields__",)) and self.container is None):
            is_client = not self.is_own and self.name.endswith("Client")
            return "handle" if is_client else "pydantic" if is_model else "dataclass"
        if self.container is not None:
            is_plain = _all_match(rf"{_PLAIN_BASES}|builtins:\w+", foreign)
            return "object" if is_plain else "subclass"
        is_record = self._has_all(("__attrs_attrs__",)) and not self._closes
        if is_record or _all_match(_PLAIN_BASES, foreign):
            return "object"
        return "handle" if self._is_librarys_handle(foreign) else "unread"

    def _is_librarys_handle(self, foreign: list[str]) -> bool:
        if any(callable(self.attribute(name)) for name in _HANDLE_METHODS):
            return True
        if self._has_any(("__next__", "__anext__")) or not _DATA_SOURCES.isdisjoint(foreign):
            return False
        if self._has_any(("close", "aclose")) and not self._has_any(_READING_METHODS):
            return True
        return any(re.search(_HANDLE_NAMES, name) for name in foreign if not re.fullmatch(_PLAIN_BASES, name))

    def _has_own_methods(self) -> bool:
        members = (member for base in self._bases if is_own_class(base) for member in namespace_of(base).items())
        return any(type(member) is FunctionType and not name.startswith("_") for name, member in members)

    def _has_any(self, names: Iterable[str]) -> bool:
        return any(self.attribute(name) is not None for name in names)

    def _has_all(self, names: Iterable[str]) -> bool:
        return all(self.attribute(name) is not None for name in names)


def is_own_class(kind: type) -> bool:
    name = _module_of(kind)
    module = sys.modules.get(name) if type(name) is str else None
    is_loaded = is_instance(module, ModuleType)
    namespace: Mapping[str, Any] = object.__getattribute__(module, "__dict__") if is_loaded else {"__name__": name}
    is_compiled = not _flags_of(kind) & _HEAP_TYPE or _flags_of(kind) & _IMMUTABLE_TYPE
    return not is_compiled and is_programs_own(namespace)


def _any_match(pattern: str, names: list[str]) -> bool:
    return any(re.fullmatch(pattern, name) for name in names)


def _all_match(pattern: str, names: list[str]) -> bool:
    return all(re.fullmatch(pattern, name) for name in names)


def _naming(pattern: str) -> Callable[[str], bool]:
    """Whether an attribute's name ends in such a word."""
    return lru_cache(1024)(lambda name: bool(re.search(rf"(?i)(^|_)({pattern})$", name)))


names_a_secret = _naming("(api)?key|token|secret|password|passwd|auth|credentials|dsn|cookies?")
_is_address = _naming("(base|api|database|db)_ur[il]|host|endpoint|dsn|headers")
_is_connection = _naming("conn|connection|session|client|http|db|engine|pool|socket")  # though not yet opened
_is_id = _naming("(?<!client_)(?<!tenant_)(?<!project_)(?<!account_)(?<!app_)(?<!key_)id|pk|uuid")
