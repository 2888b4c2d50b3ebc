"""The operator creates an Indexed Job for each FIMJob, and reports that Job's state in the FIMJob's status.

`reconcile` reads the cluster into a `Snapshot`. `decide.changes` and `decide.lifecycle` are pure functions from a
snapshot to the child objects and the status. No state is kept between reconciles, so the operator can stop at any time.
"""
