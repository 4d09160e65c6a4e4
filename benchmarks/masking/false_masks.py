"""Count the files of the standard library and the installed packages in which the default masks hide no credential.

A mask counts as false unless credentials.txt lists its value as a credential, real or example. That list is
model-labelled, and holds digests so that it holds no key. Exits 1 at one file in 500.
"""

import argparse
import hashlib
import sys
import sysconfig
from pathlib import Path

from lumen_otel.core.redaction.scanner import Scanner

GOAL = 1 / 500
LABELS = Path(__file__).with_name("credentials.txt")


def text_files(roots):
    for root in roots:
        for path in sorted(root.rglob("*")):
            if path.is_file() and {"site-packages", "__pycache__"}.isdisjoint(path.relative_to(root).parts):
                with path.open("rb") as file:
                    is_binary = b"\0" in file.read(4096)
                if not is_binary and path.stat().st_size:
                    yield path, path.read_text(encoding="utf-8", errors="replace")


def digest(value):
    return hashlib.sha256(value.encode()).hexdigest()[:8]


def main():
    installed = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="*", type=Path, default=installed, help="other folders to scan")
    parser.add_argument("--show", action="store_true", help="print each mask that counts as false")
    arguments = parser.parse_args()
    credentials = set(LABELS.read_text().split())
    scanner = Scanner(["credentials", "financial"], {})
    files = masked = wrong = 0
    for path, text in text_files(arguments.roots):
        spans = scanner.spans(text)
        false = [(start, end) for start, end, _ in spans if digest(text[start:end]) not in credentials]
        files, masked, wrong = files + 1, masked + bool(spans), wrong + bool(false)
        for start, end in false if arguments.show else ():
            value = text[start:end]
            print(digest(value), path, repr(f"{text[max(0, start - 40) : start]}«{value[:60]}»{text[end : end + 8]}"))
    print(f"{files} text files, {masked} with a mask, {wrong} with a false one: 1 in {files // max(wrong, 1)}")
    if wrong >= GOAL * files:
        sys.exit("Too many files have a false mask")


if __name__ == "__main__":
    main()
