"""What a run was given: its command, its arguments and its standard input."""
