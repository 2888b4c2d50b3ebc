"""Enforces `max_results`. Rows are counted in their compact form, so a job fails before it writes any.

A task that exceeds the limit stops early and returns its partial result, and its stage raises the error. The error
therefore follows from recorded outcomes, and a resumed job raises it again although the rows have been discarded.
"""

from collections.abc import Callable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from fimjob.errors import TooManyResults
from fimjob.spec.job import Job

_MIN_CANDIDATE_LIMIT = 100_000_000

# For each kind of job, the options that reduce the rows of its search, and those that reduce only its result.
_REDUCING_OPTIONS = {
    "itemsets": (("max_length",), ("top_k",)),
    "pairs": (("min_confidence", "min_h_confidence", "min_lift"), ("top_k",)),
    "rules": (("max_length",), ("min_confidence", "significance", "top_per_antecedent", "top_k")),
    "score": ((), ("top_k",)),
    "recommend": ((), ()),
}
_DEFAULT_HINTS = {"score": "score fewer rows", "recommend": "lower `n`"}


class ResultLimit(Struct, frozen=True):
    """A stage may produce at most `max_rows` rows; 0 means unlimited.

    The other fields make up the error message: the job's `max_results`, from which `max_rows` is derived, a plural
    noun phrase for the rows, and the options to change.
    """

    max_rows: int = 0
    max_results: int = 0
    description: str = "rows"
    hint: str = ""

    @classmethod
    def for_result(cls, job: Job) -> Self:
        """Create the limit on the job's final rows."""
        description = {"score": "rows to score", "recommend": "recommendations"}.get(job.kind, job.kind)
        search_options, result_options = _REDUCING_OPTIONS[job.kind]
        return cls(job.max_results, job.max_results, description, _format_hint(job, search_options + result_options))

    @classmethod
    def for_search(cls, job: Job) -> Self:
        """Create the limit on the pairs or itemsets that the search finds. They may be the job's final rows."""
        if not job.rules and not job.selection.drops_rows:
            return cls.for_result(job)
        description = "itemsets behind the rules" if job.rules else f"{job.kind} before filtering and ranking"
        return cls(job.max_results, job.max_results, description, _format_hint(job, _REDUCING_OPTIONS[job.kind][0]))

    def for_candidates(self, min_rows: int = _MIN_CANDIDATE_LIMIT, factor: int = 1) -> Self:
        """Relax the limit for rows of which a later step drops some: to `factor` times, and at least `min_rows`."""
        return replace(self, max_rows=self.max_rows and max(factor * self.max_rows, min_rows))

    def limit_rows(self, max_rows: int) -> Self:
        """Tighten the limit to at most `max_rows`, even if it is unlimited."""
        return replace(self, max_rows=min(max_rows, self.max_rows or max_rows))

    def is_exceeded(self, row_count: int) -> bool:
        return 0 < self.max_rows < row_count

    def check_rows(self, row_count: int) -> None:
        """Raise `TooManyResults` if `row_count` exceeds the limit."""
        if self.is_exceeded(row_count):
            excess = f"there are more than {self.max_rows:,} {self.description}"
            if self.max_rows != self.max_results:
                excess = f"there are more {self.description} than `max_results={self.max_results}` allows"
            raise TooManyResults(f"{excess}: {self.hint}; `max_results=0` lifts the limit")

    def create_counter(self) -> Callable[[int], None]:
        """Return a function that adds a number of rows to a running total, and checks that total."""
        total = 0

        def add_rows(row_count: int) -> None:
            nonlocal total
            total += row_count
            self.check_rows(total)

        return add_rows


def _format_hint(job: Job, options: tuple[str, ...]) -> str:
    """Suggest how to get fewer rows, with those of the `options` that the job has not set."""
    hints = [_DEFAULT_HINTS.get(job.kind, "raise the threshold")]
    if unset_options := [f"`{name}`" for name in options if not getattr(job.selection, name)]:
        hints.append(f"set {' or '.join(unset_options)}")
    if job.itemsets and job.itemsets.kind == "frequent":
        hints.append("set `kind` to closed or maximal")
    return ", or ".join(hints)
