"""Hand an app the request or task that a run was given, and compare what it answers."""
