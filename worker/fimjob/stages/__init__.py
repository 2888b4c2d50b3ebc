"""The steps of a job, each a list of tasks that can run again anywhere."""
