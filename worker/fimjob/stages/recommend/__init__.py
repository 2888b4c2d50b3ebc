"""Indexes input rules and matches baskets against them, for the recommend job and for `Recommender`."""
