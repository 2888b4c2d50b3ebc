"""Benchmarks of speed, memory and scaling. Run `python -m benchmarks --help` in the checkout."""
