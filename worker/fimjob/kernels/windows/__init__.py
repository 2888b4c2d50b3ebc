"""Kernels of the windows stage."""
