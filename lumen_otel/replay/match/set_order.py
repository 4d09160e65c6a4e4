"""Tell a set that came out in another order from a list that the program has reordered.

Each process hashes strings with a secret of its own, which Lumen neither stores nor fixes. But it can ask whether
a set of these items has this order in this process.
"""

from __future__ import annotations

import ast
import linecache
import re
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, permutations, product, takewhile

from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.recording.callers import frames
from lumen_otel.storage.requests.difference import common_length

_SEPARATORS = (
    *("', '", '", "', '","', ", ", ",", "\n\n---\n\n", "\n---\n", "\n- ", "\n* ", "\n\n", "\n"),
    *("; ", ";", " | ", "|", " and ", " or ", " ", "/"),
)
_NUMBER = re.compile(r"^ *(?:\d+[.)]|\[\d+\]) ", re.MULTILINE)
_NUMBERED_LIST = re.compile(rf"(?:{_NUMBER.pattern}.*\n)*{_NUMBER.pattern}.*", re.MULTILINE)
_FEWEST_TO_BE_SURE = 6  # of 720 orders, only a handful are a set's
_MOST_EDGES = 8  # places where an item that touches other text may begin or end
_MOST_ENDS = 300
_LONGEST_ITEM = 2000
_WORD = re.compile(r"\w[\w.-]*\w|\w")


class SetOrder:
    def __init__(self, *, is_strict: bool) -> None:
        self._is_strict = is_strict

    def explains(self, items: Sequence[str]) -> bool:
        """A few items are often in a set's order by luck, so then the calling code must also make sets."""
        if len(items) < _FEWEST_TO_BE_SURE and (self._is_strict or not _callers_make_sets()):
            return False
        first_words = [word[0] if (word := _WORD.search(item)) else item for item in items]
        return _is_in_set_order(list(items)) or (first_words != items and _is_in_set_order(first_words))

    def with_numbered_lists_as(self, before: str, after: str) -> str:
        """The numbers stay in their places while the items move."""
        earlier = iter(_NUMBERED_LIST.findall(before))

        def restated(match: re.Match[str]) -> str:
            old, new = next(earlier, ""), match[0]
            then, now = (_NUMBER.sub("", text).splitlines() for text in (old, new))
            has_moved = then != now and sorted(then) == sorted(now)
            has_the_same_numbers = _NUMBER.findall(old) == _NUMBER.findall(new)
            return old if has_moved and has_the_same_numbers and self.explains(now) else new

        return _NUMBERED_LIST.sub(restated, after)

    def reorderings(self, before: str, after: str) -> list[tuple[str, str]]:
        """Each stretch of `after` that is a set's, with how it was before. Empty unless they explain all."""
        if len(before) != len(after) or Counter(before) != Counter(after):
            return []
        found, at = [], 0
        while (at := at + common_length(before[at:], after[at:])) < len(after):
            sets = (block for block in _permuted_blocks(before, after, at) if self._is_a_set(after, *block))
            if (block := next(sets, None)) is None:
                return []
            start, at, _ = block
            found.append((after[start:at], before[start:at]))
        return found

    def _is_a_set(self, text: str, start: int, end: int, separator: str) -> bool:
        if separator == ", " and text[start] in "'\"(<" and _enclosing_bracket(text, start) == "{":
            return True  # the `repr` of a set, or a dict that was made from one
        # Its other items may have kept their places, or be reordered further on. A few alone would prove little.
        items = text[start:end].split(separator)
        if separator == " " and not all(map(_WORD.fullmatch, items)):
            return False
        backwards = _neighbours(text[:start][::-1], separator[::-1], [item[::-1] for item in items])
        lefts = [[item[::-1] for item in reversed(left)] for left in backwards]
        rights = _neighbours(text[end:], separator, items)
        return any(self.explains([*left, *items, *right]) for left, right in product(lefts, rights))


def _permuted_blocks(before: str, after: str, at: int) -> Iterator[tuple[int, int, str]]:
    """For each separator, the shortest stretch around the difference at `at` that has the same items on both sides."""
    ends = list(islice(_balanced_ends(before, after, at), _MOST_ENDS))
    for separator in _SEPARATORS:
        if separator not in after[max(at - len(separator), 0) : at + _LONGEST_ITEM]:
            continue
        previous = after.rfind(separator, 0, at)
        earliest = 0 if previous < 0 else previous + len(separator)
        edges = (edge for edge in range(at, earliest, -1) if not after[edge - 1].isalnum())
        for start in (earliest, *islice(edges, _MOST_EDGES)):
            for end in ends:
                if sorted(before[start:end].split(separator)) == sorted(after[start:end].split(separator)):
                    yield start, end, separator
                    break


def _balanced_ends(before: str, after: str, start: int) -> Iterator[int]:
    """The ends of words by which both sides have had the same characters."""
    balance = 0
    for at in range(start, len(after)):
        balance += hash(before[at]) - hash(after[at])
        if balance == 0 and not after[at + 1 : at + 2].isalnum():
            yield at + 1


def _neighbours(text: str, separator: str, items: list[str]) -> list[list[str]]:
    """Each reading of `text` as further items, and then other words."""
    if not text.startswith(separator):
        return [[]]
    pieces = text.split(separator)[1:]
    if separator == " ":  # any word may be an item
        words = [word[0] for word in map(_WORD.match, pieces[:_MOST_EDGES]) if word]
        return [words[:count] for count in range(len(words) + 1)]
    marks, most_spaces = set("".join(items)), max(item.count(" ") for item in items) + 1

    def is_like_an_item(piece: str) -> bool:
        is_plain = all(character.isalnum() or character in " _-" or character in marks for character in piece)
        return bool(piece) and is_plain and piece.count(" ") <= most_spaces

    alike = list(takewhile(is_like_an_item, pieces))
    readings = [alike, alike[:-1]] if separator.isspace() else [alike]  # a line may be a heading
    for touching in (*alike[-1:], *pieces[len(alike) : len(alike) + 1]):  # the last item may run on into other words
        ends = [word.end() for word in islice(_WORD.finditer(touching), 3)]
        readings += [[*pieces[: pieces.index(touching)], touching[:end]] for end in (*ends, len(touching))]
    return readings


def _enclosing_bracket(text: str, at: int) -> str | None:
    depth = 0
    for character in reversed(text[:at].rpartition("\n")[2]):
        depth += (character in ")]}") - (character in "([{")
        if depth < 0:
            return character
    return None


def _is_in_set_order(items: list[str]) -> bool:
    if len(set(items)) != len(items):
        return False
    if len(items) < 2 * _FEWEST_TO_BE_SURE and any(list(one) == items for one in _sets_of(items)):
        return True
    if len(items) < _FEWEST_TO_BE_SURE:
        return False
    smallest = 2 ** (len(items) * 5 // 3).bit_length()  # a table is at most three fifths full
    return any(_fills_a_table(items, smallest * times) for times in (1, 2, 4, 8))


def _sets_of(items: list[str]) -> Iterator[set[str]]:
    """Items that collide go by the order in which they came, and a copy or a union has a table of another size."""
    rotations = (each[at:] + each[:at] for each in (items, items[::-1]) for at in range(len(items)))
    for order in permutations(items) if len(items) < _FEWEST_TO_BE_SURE else rotations:
        built = set(order)
        yield from (built, set(built), set(order[::2]) | built)


def _fills_a_table(items: list[str], size: int) -> bool:
    """A set goes by slots. Each slot that a hash names holds such an item, unless a collision took it."""
    slots = [hash(item) % size for item in items]
    lowest_ends: list[int] = []  # of the rising sequences of each length
    for slot in slots:
        at = bisect_left(lowest_ends, slot)
        lowest_ends[at : at + 1] = [slot]
    collisions = len(slots) - len(set(slots))
    return len(lowest_ends) >= len(set(slots)) - min(collisions, len(slots) // 9) - len(slots) // 16


def _callers_make_sets() -> bool:
    modules = [*(frame.f_globals for frame in frames()), getattr(sys.modules.get("__main__"), "__dict__", {})]
    return any(_makes_sets(str(module.get("__file__"))) for module in modules if is_programs_own(module))


@cache
def _makes_sets(file: str) -> bool:
    """Other than those whose order it cannot see, as in `x in {1, 2}` or with `seen = set()`."""
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except (SyntaxError, ValueError):  # it has been edited since
        return False
    orderless = {part for node in nodes for part in _used_without_order(node)}
    reads = [node for node in nodes if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)]
    only_tested = {_name_of(one) for one in reads if one in orderless}
    only_tested -= {_name_of(one) for one in reads if one not in orderless}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if only_tested.issuperset(map(_name_of, targets)):
                orderless.add(node)
    ignored = {part for node in orderless for part in ast.walk(node)}
    return any(
        isinstance(node, ast.Set | ast.SetComp) or getattr(node, "id", None) in ("set", "frozenset")
        for node in nodes
        if node not in ignored
    )


def _used_without_order(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.Attribute) and node.attr in ("add", "clear", "discard", "remove", "update"):
        return [node.value]
    if isinstance(node, ast.Call) and _name_of(node.func) in ("len", "sorted"):
        return [*node.args]
    return []


def _name_of(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)
