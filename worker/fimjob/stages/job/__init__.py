"""Executes a job's `ExecutionPlan`. Start reading at `pipeline.py`."""

from fimjob.spec.summary import Summary
from fimjob.stages.job.pipeline import compute_rows, run_pipeline
from fimjob.stages.task import JobContext
from fimjob.stages.write import Destination
lazy from fimjob.stages.job.groups import compute_group_rows


def run_job(run: JobContext, destination: Destination) -> Summary:
    """Run the pipeline on all baskets or on each group, and return the summary that `destination.commit` takes."""
    return run_pipeline(run, destination, compute_group_rows if run.execution_plan.is_grouped else compute_rows)
