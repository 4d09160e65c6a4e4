"""Spell a command so that the user's shell reads it back as the same words, and read a shell's line as commands."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence

_SHELLS = frozenset({"sh", "bash", "dash", "zsh"})
_OPERATORS = "();|&\n"


def quote(word: str) -> str:
    if sys.platform == "win32":
        return quote_for_windows(word)
    return shlex.quote(word) if word.isprintable() else "$'" + "".join(map(_escaped, word)) + "'"


def _escaped(character: str) -> str:
    """A line break or a control character would not survive being shown and copied."""
    if character.isprintable():
        return f"\\{character}" if character in "\\'" else character
    return "\\n" if character == "\n" else "".join(f"\\{byte:03o}" for byte in character.encode("utf-8", "replace"))


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def quote_for_windows(word: str) -> str:
    """In double quotes: to cmd.exe, a single quote is part of the word."""
    if re.fullmatch(r"[\w+=:./-]+", word):
        return word
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '\\"')  # backslashes escape only before a quote
    return f'"{escaped}"'


def program_name(path: str) -> str:
    name = os.path.basename(path)
    return name.lower().removesuffix(".exe") if sys.platform == "win32" else name


def commands_in(argv: Sequence[str]) -> list[list[str]]:
    """The words of each command that `argv` runs, where one item alone is a shell's line. Empty if that is unclear."""
    if len(argv) == 3 and argv[1] == "-c" and program_name(argv[0]) in _SHELLS:
        return _commands_in_line(argv[2])
    if len(argv) == 1 and not os.path.isfile(argv[0]):
        return _commands_in_line(argv[0])
    return [list(argv)] if argv else []


def _commands_in_line(line: str) -> list[list[str]]:
    if re.search(r"`|[$<>]\(", line):  # a substitution runs even inside double quotes
        return []
    without_redirections = re.sub(r"(?<![\\>])>&[\d-]", "", line)
    lexer = shlex.shlex(without_redirections, posix=sys.platform != "win32", punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.commenters, lexer.whitespace_split = " \t\r", "", True
    try:
        words = list(lexer)
    except ValueError:
        return []
    if "#" in line and "\n" in line.strip():  # a quote in a comment would hide the lines after it
        return []
    commands: list[list[str]] = [[]]
    for word in words:
        if word and not word.strip(_OPERATORS):
            commands.append([])
        elif commands[-1] or not re.match(r"\w+=", word):
            commands[-1].append(word.strip('"'))
    return [words for words in commands if words]
