"""The commands for jobs on a cluster and for nightly results."""

from collections.abc import Callable
from typing import Any

import click

from fimjob.cli.flags import SET_HELP
from fimjob.cli.terminal import TerminalListener, print_message
from fimjob.kube import submission
from fimjob.kube.connection import connect
from fimjob.spec.loading.changes import parse_changes
lazy from fimjob.io.output import pruning
lazy from fimjob.io.storage import open_directory


class _StatusPrinter(TerminalListener):
    """Prints what is new in each status. A terminal also gets a bar for the stage."""

    def __init__(self) -> None:
        super().__init__("manifest")
        self._last_messages: dict[str, str] = {}

    def show(self, status: dict[str, Any]) -> None:
        for warning in status.get("warnings", ()):
            self._log_if_changed(warning, f"Warning: {warning}")
        if status.get("phase") in ("Pending", "Running", "Suspended"):
            state = ": ".join(dict.fromkeys(status[key] for key in ("phase", "reason", "message") if key in status))
            self._log_if_changed("state", state)
        if status.get("phase") == "Running" and (progress := status.get("progress")):
            self._log_if_changed("stage", f"Stage: {progress['stage']}")
            self.on_progress(progress["stage"], progress["percent"] / 100)

    def _log_if_changed(self, topic: str, text: str) -> None:
        if self._last_messages.get(topic) != text:
            self._last_messages[topic] = text
            self.clear()
            print_message(text)


def _add_cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--kubeconfig", type=click.Path(), help="The default is that of kubectl, or in a pod its account."
        ),
        click.option("--context", help="The kubeconfig's context, if not the current one."),
        click.option("--namespace", "-n", help="The default is the manifest's, or else the context's."),
    ):
        command = option(command)
    return command


def _watch_job(job: submission.Submission) -> dict[str, Any]:
    try:
        with _StatusPrinter() as report:
            return job.wait(report.show)
    except KeyboardInterrupt:
        print_message(f"The job runs on. To stop it: kubectl delete fimjob {job.name} --namespace {job.namespace}")
        raise


@click.command()
@click.argument("manifest", metavar="JOB.yaml", type=click.Path(readable=False))
@click.option("--set", "settings", multiple=True, metavar="FIELD=VALUE", help=SET_HELP)
@click.option("--wait", is_flag=True, help="Show the job's progress, and exit with its status.")
@_add_cluster_options
def submit(manifest: str, settings: tuple[str, ...], wait: bool, **cluster: Any) -> None:
    """Create a FIMJob on a Kubernetes cluster, and print its name.

    Other objects in the file are not created. If the same job exists under the same name, that one is followed.
    """
    job = submission.submit(manifest, set=parse_changes(settings), **cluster)
    click.echo(job.name)
    if not job.is_new:
        print_message(f"The FIMJob {job.name} exists already, and is not run again.")
    if wait:
        status = _watch_job(job)
        print_message(f"Succeeded: {status['message']} The result is in {status['result'].get('path')}")


@click.command()
@click.argument("name")
@click.option("--output", "-o", required=True, type=click.Path(readable=False), help="A new directory, or a new file.")
@_add_cluster_options
def fetch(name: str, output: str, **cluster: Any) -> None:
    """Copy the result of a FIMJob from its claim to this machine.

    It waits for a job that has not finished.
    """
    job = submission.find_submission(connect(**cluster), name)
    status = _watch_job(job)
    job.fetch(output)
    print_message(f"{status['result']['rows']:,} rows in {output}")


@click.command()
@click.argument("directory", type=click.Path(readable=False))
@click.option("--keep", required=True, type=click.IntRange(min=1), metavar="N", help="How many results stay.")
def prune(directory: str, keep: int) -> None:
    """Remove all but the latest results in a directory.

    It considers only the result directories in DIRECTORY whose names start with a date, such as 2024-03-31.
    DIRECTORY may be a URL.
    """
    for removed in pruning.prune_results(open_directory(directory), keep):
        print_message(f"Removed {removed}")
