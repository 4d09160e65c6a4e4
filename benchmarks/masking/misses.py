"""Count the secrets of the corpus that are masked whole. Exits 1 under 95%."""

import argparse
import sys
from collections import Counter

from benchmarks.masking.corpus import forms_in, samples, vendors_forms
from lumen_otel.core.redaction import Redactor

GOAL = 0.95


def measure(title, forms, arguments):
    redactor = Redactor(["credentials", "financial"], {}, lambda: b"key")
    tried, missed, examples = Counter(), Counter(), {}
    for sample in samples(forms, each=arguments.each, seed=arguments.seed):
        rows = (title, f"  {sample.group}", f"  read: {sample.reading}")
        tried.update(rows)
        if not sample.is_masked_whole(redactor):
            missed.update(rows)
            examples.setdefault(sample.form, []).append(sample)
    print(f"\n{len(forms)} forms")
    for row in sorted(tried, key=lambda row: row.startswith("  read")):
        print(f"{row:40} {1 - missed[row] / tried[row]:7.1%} of {tried[row]}")
    for found in sorted(examples.values(), key=len, reverse=True)[: arguments.show]:
        print(f"{len(found):4} {found[0].text[:150]!r}\n  -> {redactor.mask_text(found[0].text)[:150]!r}")
    return 1 - missed[title] / tried[title]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=10, help="values for each form and reading (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", type=int, default=0, help="print this many of the forms that are missed most")
    arguments = parser.parse_args()
    masked = measure("The corpus", [*forms_in("forms.txt"), *vendors_forms()], arguments)
    measure("Rare", [*forms_in("rare.txt")], arguments)
    # Never tune the rules on these. Move a form to forms.txt to work on it, and write a new one in its place.
    measure("Held out", [*forms_in("held_out.txt")], arguments)
    if masked < GOAL:
        sys.exit("Too many secrets are missed")


if __name__ == "__main__":
    main()
