"""Libraries' retrievers, memories and session stores, whose methods are treated as recorded functions."""
