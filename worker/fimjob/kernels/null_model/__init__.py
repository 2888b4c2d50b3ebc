"""Kernels of the null model: counts by stratum, and the counts that chance would give."""
