"""Removes the older ones of a series of dated results."""

import re
from collections.abc import Iterator

from fimjob.io.output.commit.directory import SUMMARY, read_summary
from fimjob.io.storage import Directory

_DATED = re.compile(r"\d{4}-\d\d-\d\d")


def prune_results(parent: Directory, keep: int) -> Iterator[str]:
    """Remove all but the last `keep` result directories whose names start with a date, and yield their URLs.

    Only files listed in a summary are removed. A failed run has no summary and does not count toward `keep`.
    """
    directories = (parent / name for name in parent.list_children() if _DATED.match(name))
    results = [(directory, summary) for directory in directories if (summary := read_summary(directory))]
    for directory, summary in results[:-keep]:
        # The summary goes last, so that a removal which was interrupted can be repeated.
        directory.remove(summary.parts)
        directory.remove([SUMMARY])
        directory.remove_if_empty()
        yield directory.url
