"""A tool's argument as it was passed, and what the tool then did to it."""

from __future__ import annotations

from typing import Any

from lumen_otel.core.model.values import TYPE, UNREAD, Encoder, Node, to_json

_WITH_FIELDS = ("object", "dataclass", "pydantic", "entity")
_IN_PLACE = ("changes", "overwritten")
_SAME: Any = object()


class Argument:
    """Remembers which object each part was, to tell one that the tool changed from one that it replaced."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._sources: dict[int, tuple[Any, object]] = {}
        self._tree = Encoder(sources=self._sources).encode(value, 0)
        self.encoded = to_json(self._tree)

    def change(self) -> bytes | None:
        """Only what differs now, so that a connection beside it need not be rebuilt."""
        if not self._sources or (now := Argument(self.value)).encoded == self.encoded:
            return None
        self._sources.update(now._sources)
        found = self._change(self._tree, now._tree)
        return None if found is _SAME else to_json(found)

    def _change(self, before: Any, after: Any) -> Any:
        if to_json(before) == to_json(after):
            return _SAME
        then, now = (self._sources.get(id(node)) for node in (before, after))
        if then is None or now is None or then[1] is not now[1]:
            return _SAME if before is None and _is_handle(after) else self._whole(after)
        forms = (_form(before), _form(after))
        if forms[0] == "opaque" or forms == ("loaded", "opaque") or _is_handle(after):  # loaded, unloaded or opened
            return _SAME
        found = self._inside(before, after, forms[1]) if forms[0] == forms[1] else None
        return {TYPE: "overwritten", "value": self._whole(after)} if found is None else found

    def _inside(self, before: Any, after: Any, form: str | None) -> Any:
        """None if the change cannot be told part by part."""
        if isinstance(after, list):
            return self._items(before, after)
        if form in ("tuple", "loaded") and isinstance(after["value"], list):
            found = self._items(before["value"], after["value"])
            return None if isinstance(found, dict) and "appended" in found else found
        if form == "loaded":
            return _SAME if self._change(before["value"], after["value"]) is _SAME else None
        if form is None:
            is_reordered = [key for key in before if key in after] != [key for key in after if key in before]
            return None if is_reordered else self._fields(before, after)
        if form not in _WITH_FIELDS or to_json(before.get("items")) != to_json(after.get("items")):
            return None
        then, now = ({**node["value"], **node.get("private", {})} for node in (before, after))
        if form == "entity":  # a column that was only loaded or unloaded has not changed
            now = {name: item for name, item in now.items() if name in then or name in after.get("unsaved", ())}
            then = {name: item for name, item in then.items() if name in now}
        return None if TYPE in then or TYPE in now else self._fields(then, now)

    def _items(self, before: list[Any], after: list[Any]) -> Any:
        changes = {str(at): self._change(*pair) for at, pair in enumerate(zip(before, after, strict=False))}
        changes = {at: change for at, change in changes.items() if change is not _SAME}
        if len(after) < len(before) or not all(_form(change) in _IN_PLACE for change in changes.values()):
            return None
        found = _changes(changes, appended=list(map(self._whole, after[len(before) :])))
        return {**found, "at": len(before)} if len(after) > len(before) else found

    def _fields(self, before: Node, after: Node) -> Any:
        changes = {}
        for name, item in after.items():
            if name in before:
                changes[name] = self._change(before[name], item)
            elif not _is_handle(item):  # which whatever needs it opens again
                changes[name] = self._whole(item)
        changes = {name: change for name, change in changes.items() if change is not _SAME}
        return _changes(changes, deleted=[name for name in before if name not in after])

    def _whole(self, node: Any) -> Any:
        """Within a result's limits, since it is to be rebuilt."""
        source = self._sources.get(id(node))
        return node if source is None else Encoder().encode(source[1], 0)


def _changes(parts: Node, **others: list[Any]) -> Any:
    others = {name: items for name, items in others.items() if items}
    return {TYPE: "changes", "value": parts, **others} if parts or others else _SAME


def _form(node: Any) -> str | None:
    return node.get(TYPE) if isinstance(node, dict) else None


def _is_handle(node: Any) -> bool:
    return _form(node) == "opaque" and UNREAD not in node
