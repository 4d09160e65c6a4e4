"""Restate a live request with what Lumen cannot repeat as it was recorded: the clock, sets' order, temporary paths."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from lumen_otel.replay.match.clock_formats import with_recorded_present
from lumen_otel.replay.match.set_order import SetOrder
from lumen_otel.storage.requests.difference import common_length
from lumen_otel.storage.requests.request_key import RequestKey, parsed

_UNORDERED = ("required", "enum")  # in a JSON schema
_PYTESTS_FOLDER = re.compile(r"""(?:[A-Z]:)?[\w./\\~-]*pytest-of-[^/\\]+[/\\]+pytest-\d+(?:[/\\]+popen-gw\d+)?""")


class Incidental:
    def __init__(self, loosely: Callable[[Any], Any], recorded_paths: Mapping[str, str], *, is_strict: bool) -> None:
        self._loosely = loosely
        self._recorded_paths = recorded_paths  # by the temporary path that this process got in its place
        self._is_strict = is_strict
        self._sets = SetOrder(is_strict=is_strict)
        self._of_part = lru_cache(maxsize=4096)(self._restated_part)

    def restated(self, recorded: RequestKey, live: RequestKey) -> RequestKey | None:
        """None if they differ in form. The result is still to be matched like any request."""
        if (recorded.api, len(recorded.history)) != (live.api, len(live.history)):
            return None
        then, now = recorded.without_labels().fields, live.without_labels().fields
        if then.keys() != now.keys():
            return None
        fields = {**live.fields, **{name: self.part(old, now[name]) for name, old in then.items()}}
        return live._replace(fields=fields, history=list(map(self.part, recorded.history, live.history)))

    def part(self, recorded: bytes, live: bytes) -> bytes:
        return live if recorded == live else self._of_part(recorded, live)

    def _restated_part(self, recorded: bytes, live: bytes) -> bytes:
        value = parsed(live)
        restated = self._value(parsed(recorded), value)
        return live if restated == value else json.dumps(restated).encode()

    def _value(self, old: Any, new: Any, name: str = "") -> Any:
        if type(old) is not type(new) or old == new:
            return new
        if type(new) is str:
            return self._text(old, new)
        if type(new) is dict:
            return {key: self._value(old.get(key), item, key) for key, item in new.items()}
        if type(new) is not list or len(old) != len(new):
            return new
        if all(type(item) is str for item in (*old, *new)) and sorted(old) == sorted(new):
            return old if name in _UNORDERED or self._sets.explains(new) else new
        earlier, names = _names_of(old), _names_of(new)
        if names != earlier and sorted(names) == sorted(earlier) and self._sets.explains(names):
            new = [new[names.index(one)] for one in earlier]  # an object, such as a tool, for each item of a set
        return list(map(self._value, old, new))

    def _text(self, old: str, new: str) -> str:
        for path, recorded in [*self._recorded_paths.items()]:
            new = new.replace(path, recorded)
        if "pytest-of-" in new and (folder := _PYTESTS_FOLDER.search(old)):
            new = _PYTESTS_FOLDER.sub(lambda _: folder[0], new)
        if not self._is_strict:
            new = with_recorded_present(old, new)
        new, at = self._sets.with_numbered_lists_as(old, new), 0
        for items, in_recorded_order in self._sets.reorderings(self._loosely(old), self._loosely(new)):
            if (found := new.find(items, max(at, common_length(old, new) - len(items)))) >= 0:
                at = found + len(items)
                new = new[:found] + in_recorded_order + new[at:]
        return new


def _names_of(items: list[Any]) -> list[str]:
    """Empty unless each has one, as a tool has under `function`."""
    described = [item.get("function", item) for item in items if type(item) is dict]
    names = [name for one in described if type(one) is dict and type(name := one.get("name")) is str]
    return names if len(names) == len(items) else []
