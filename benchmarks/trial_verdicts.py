"""How often a trial's report claims a difference that is not there, and how often it finds one that is.

Usage, from the repository's root: python -m benchmarks.trial_verdicts [SETS]
"""

import sys
from statistics import fmean

from tests.support.simulated_trials import claims_a_difference, finds_the_drop, simulated

TRIALS = 200
CASES = (
    ("No difference, claimed", claims_a_difference, {}),
    ("No difference, claimed, --repeat 3", claims_a_difference, {"repeat": 3}),
    ("A drop of 20 points, found", finds_the_drop, {"drop": 0.2}),
)


def main(sets: int) -> None:
    for title, holds, options in CASES:
        shares = [
            fmean(holds(simulated(f"{title} {number} {trial}", **options)) for trial in range(TRIALS))
            for number in range(sets)
        ]
        print(f"{title}: {fmean(shares):.1%} (sets of {TRIALS}: {min(shares):.1%} to {max(shares):.1%})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
