"""Give the user's command a run's recorded arguments. The command chooses what runs, and the recording never does."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from importlib.machinery import PathFinder

PLACEHOLDER = "{args}"
# After one of these, the next word would be a program or code.
_RUNS_ITS_NEXT_WORD = re.compile(r"(python|pypy|py)w?[\d.]*(\.exe)?|(ba|da|z)?sh|env|run|exec|-[a-zA-Z]*[cm]")


def check_placeholder(command: Sequence[str]) -> None:
    """Raises ValueError."""
    if PLACEHOLDER in command and (_script_end(command) or len(command)) > (at := command.index(PLACEHOLDER)):
        named = [os.path.basename(word) for word in command[:at] if not word.startswith("-")]
        if not named or any(map(_RUNS_ITS_NEXT_WORD.fullmatch, (named[-1], command[at - 1]))):
            raise ValueError(f"{PLACEHOLDER} must come after the program, or a recording could choose what runs.")


def with_arguments(command: Sequence[str], recorded: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words to run, and the recorded arguments if those words lack them."""
    arguments = list(recorded[_script_end(recorded) or 1 :])
    if PLACEHOLDER in command:
        return [part for word in command for part in (arguments if word == PLACEHOLDER else [word])], []
    if (end := _script_end(command)) and _is_the_users(command[:end]):
        typed = list(command[end:])
        if typed == arguments[: len(typed)]:
            return [*command[:end], *arguments], []
    return list(command), [] if set(arguments) <= set(command) else arguments


def was_the_script(module: str, recorded: Sequence[str]) -> bool:
    """Whether the recorded command ran this module, or this file, as `__main__`."""

    def stem(name: str) -> str:
        return os.path.basename(name).removesuffix(".py").rpartition(".")[2]

    end = _script_end(recorded)
    return end is not None and stem(recorded[end - 1]) == stem(module)


def _script_end(words: Sequence[str]) -> int | None:
    """Where the arguments of `agent.py`, `-m agent` or `python -c CODE` begin."""
    for at, word in enumerate(words):
        if word.endswith(".py") and not word.startswith("-"):
            return at + 1
        if word in ("-m", "-c") and at + 1 < len(words) and any("py" in os.path.basename(one) for one in words[:at]):
            return at + 2
    return None


def _is_the_users(start: Sequence[str]) -> bool:
    """Other people's modules, such as `pdb` and `uvicorn`, take the code to run as an argument."""
    if start[-2:-1] != ["-m"]:
        return os.path.isfile(start[-1]) and start[-2:-1] != ["-c"] and "-m" not in start
    return PathFinder.find_spec(start[-1].partition(".")[0], [os.getcwd(), os.path.abspath("src")]) is not None
