"""Writes results in each format, commits them atomically, and reads them back."""
