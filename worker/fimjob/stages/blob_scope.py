"""The lifetime of blobs between the tasks that write them and the tasks that read them."""

from collections.abc import Collection, Iterator
from typing import Protocol, Self

from fimjob.errors import NotEnoughMemory, TooManyResults
from fimjob.io.scratch import Blob
from fimjob.stages.task import ExecutionContext, JobContext

# The errors after which a job may continue with other parameters, as `top_k` does with a higher threshold.
LIMIT_ERRORS = (TooManyResults, NotEnoughMemory)


class Stored(Protocol):
    """A value whose data is in one blob, such as a chunk of rows or a block of baskets."""

    @property
    def blob(self) -> Blob: ...


type BlobTree = Blob | Stored | Collection[BlobTree] | None


class BlobScope:
    """A context manager that owns blobs, starting with those in `owned`.

    It frees them when its body succeeds or raises one of `LIMIT_ERRORS`. After any other exception it keeps them,
    because a resumed job runs the unfinished tasks that read them.
    """

    def __init__(self, run: JobContext, *owned: BlobTree) -> None:
        self._run = run
        self._owned = set(_iterate_blobs(owned))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, LIMIT_ERRORS):
            free_blobs(self._run, self._owned)

    def add[T: BlobTree](self, value: T) -> T:
        """Take ownership of the blobs that are in `value` now, and return `value`."""
        self._owned.update(_iterate_blobs(value))
        return value

    def detach[T: BlobTree](self, value: T) -> T:
        """Transfer ownership of the blobs in `value` to the caller, and return `value`."""
        self._owned.difference_update(_iterate_blobs(value))
        return value

    def free(self, value: BlobTree) -> None:
        """Free the blobs in `value` before the scope ends. No unfinished task may need them."""
        free_blobs(self._run, self.detach(value))


def free_blobs(context: ExecutionContext, value: BlobTree) -> None:
    """Free blobs that no scope owns and no unfinished task needs."""
    context.scratch.discard(list(_iterate_blobs(value)))


def _iterate_blobs(value: BlobTree) -> Iterator[Blob]:
    if isinstance(blob := getattr(value, "blob", value), Blob):
        yield blob
    else:
        for element in blob or ():  # type: ignore[union-attr]
            yield from _iterate_blobs(element)
