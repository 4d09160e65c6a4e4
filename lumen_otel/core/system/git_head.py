"""Find the commit that a folder has checked out, from git's files: starting git would slow every program down."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

_COMMIT = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
# A deployed image seldom has the repository. These are set by hosts and CI services, or by convention.
COMMIT_VARIABLES = (
    *("GIT_COMMIT", "GIT_SHA", "SOURCE_COMMIT", "SOURCE_VERSION", "GITHUB_SHA", "CI_COMMIT_SHA"),
    *("HEROKU_SLUG_COMMIT", "RAILWAY_GIT_COMMIT_SHA", "RENDER_GIT_COMMIT", "VERCEL_GIT_COMMIT_SHA"),
)


def commit_of(folder: str) -> str | None:
    with suppress(OSError, ValueError):
        start = Path(folder)
        if git := next((above / ".git" for above in (start, *start.parents) if (above / ".git").exists()), None):
            return _head_of(git)
    given = (os.environ.get(name, "").strip() for name in COMMIT_VARIABLES)
    return next((value for value in given if re.fullmatch("[0-9a-f]{7,64}", value)), None)


def _head_of(git: Path) -> str | None:
    if git.is_file():  # a worktree or a submodule
        git = git.parent / _text(git).removeprefix("gitdir: ")
    head = _text(git / "HEAD")
    if head.startswith("ref: refs/"):
        ref = head.removeprefix("ref: ")
        common = git / _text(git / "commondir") if (git / "commondir").exists() else git
        if (common / ref).exists():
            head = _text(common / ref)
        elif packed := re.search(rf"(?m)^({_COMMIT}) {re.escape(ref)}$", _text(common / "packed-refs")):
            head = packed[1]
    return head if re.fullmatch(_COMMIT, head) else None


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip()
