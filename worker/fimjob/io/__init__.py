"""Baskets in, results out, and the storage under both."""
