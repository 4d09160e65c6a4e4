"""Try a change on recorded runs: choose them, re-run them many at a time, and keep what came of each."""
