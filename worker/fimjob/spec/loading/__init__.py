"""Makes a `Job` of what a user gives: a manifest with its changes, or flat options."""
