"""Joins the input to the tables of `join`, and to its own cells that are filled once per basket."""
