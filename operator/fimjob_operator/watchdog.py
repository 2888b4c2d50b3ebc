"""Detects a stalled watch by comparing the resourceVersions that it delivered with a list of the FIMJobs."""

from fimjob_operator.reconcile_queue import JobKey


class Watchdog:
    def __init__(self) -> None:
        self.is_stalled = False
        self._delivered_versions: dict[JobKey, str] = {}
        self._lagging_versions: dict[JobKey, str | None] = {}

    def record_version(self, key: JobKey, version: str) -> None:
        """Record that the watch delivered this resourceVersion of a FIMJob."""
        self._delivered_versions[key] = version

    def remove_job(self, key: JobKey) -> None:
        """Record that the watch delivered the deletion of a FIMJob."""
        self._delivered_versions.pop(key, None)

    def find_lagging_jobs(self, listed_versions: dict[JobKey, str]) -> list[JobKey]:
        """Return the FIMJobs whose listed version the watch has not delivered.

        A brief lag is normal. `is_stalled` is set if one of them has had no event since the previous list.
        """
        lagging_versions = {
            key: self._delivered_versions.get(key)
            for key, version in listed_versions.items()
            if self._delivered_versions.get(key) != version
        }
        self.is_stalled = bool(lagging_versions.items() & self._lagging_versions.items())
        self._lagging_versions = lagging_versions
        return list(lagging_versions)
