"""Many-to-one joins, as the readers see them. The tables of `join` and the item table use the same `Lookup`."""
