"""Runs a job's tasks within its budget, and records them so that it can resume."""
