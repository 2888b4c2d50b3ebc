"""Recommendations from a `Result` of rules in Python: for one basket at a time, or for a table of baskets."""
