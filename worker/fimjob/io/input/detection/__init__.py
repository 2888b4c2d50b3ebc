"""Infers the separator, the header and the layout from a sample of rows, and rejects an ambiguous input."""
