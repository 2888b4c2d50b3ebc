"""Reads the item table, and collects item properties from it and from the lines of a long input."""
