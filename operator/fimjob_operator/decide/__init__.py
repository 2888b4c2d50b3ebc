"""Pure functions that compute the changes and the status from a `Snapshot`. None of them calls the API."""
