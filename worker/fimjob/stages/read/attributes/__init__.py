"""Converts attribute columns to items once their bins are known."""
