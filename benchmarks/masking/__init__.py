"""Measure the secrets that masking misses, and what it masks by mistake."""
