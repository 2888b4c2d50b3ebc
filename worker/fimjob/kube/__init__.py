"""The Kubernetes client that submits FIMJobs, watches them and fetches their results. The operator uses it too."""
