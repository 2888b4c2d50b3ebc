"""Exact frequent itemsets, pairs and association rules inside a fixed memory limit."""

from fimjob.errors import FimjobError, InvalidInput, NotEnoughMemory, StorageError, TooManyResults
from fimjob.version import __version__
lazy from fimjob.api import evaluate, itemsets, pairs, recommend, rules, score
lazy from fimjob.kube.submission import Submission, submit
lazy from fimjob.result import Result, open

__all__ = [
    "FimjobError",
    "InvalidInput",
    "NotEnoughMemory",
    "Result",
    "StorageError",
    "Submission",
    "TooManyResults",
    "__version__",
    "evaluate",
    "itemsets",
    "open",
    "pairs",
    "recommend",
    "rules",
    "score",
    "submit",
]
