"""Record what `random`, `uuid` and `tempfile` give the program, so that a replay can give it again."""
