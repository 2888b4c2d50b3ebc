"""Converts a batch of columns to baskets, for the attributes, list and one-hot layouts."""
