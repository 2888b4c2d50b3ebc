"""Column expressions such as `quantity * price` and `month(ordered_at)`: their parser and their evaluation."""
