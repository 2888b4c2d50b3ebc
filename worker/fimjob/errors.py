"""The user-facing errors. `reason` is the stable name shown in a FIMJob's status."""


class FimjobError(Exception):
    """A job failed for a cause that running it again would not remove."""

    reason = "JobFailed"
    exit_code = 1


class InvalidInput(FimjobError, ValueError):
    """An option or the data is wrong."""

    reason = "InvalidInput"
    exit_code = 2


class TooManyResults(FimjobError):
    """The result would exceed `max_results`."""

    reason = "TooManyResults"


class NotEnoughMemory(FimjobError):
    """`memory` is below the job's minimum. The message names a sufficient value."""

    reason = "OutOfMemory"
    exit_code = 2


class StorageError(FimjobError):
    """The work directory or the output could not be read or written."""

    reason = "StorageError"
