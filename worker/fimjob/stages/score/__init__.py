"""Converts the input rows of a `score` job from a table to chunks of item ids."""
