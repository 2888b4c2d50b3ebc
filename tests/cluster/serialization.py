"""Forces the serialization of tasks and outcomes that pods and the journal use, and threaded runs skip."""

from fimjob.runtime import codec
from fimjob.runtime.host import TaskHost


def encode_tasks(monkeypatch, package="fimjob"):
    """Round-trip each task defined in `package` through the codec before it runs, and its outcome afterwards."""
    run_task = TaskHost.execute_task

    def run_with_serialization(host, handle, *arguments):
        if not type(handle.task).__module__.startswith(package):
            return run_task(host, handle, *arguments)
        try:
            handle.task = codec.decode_task(codec.encode_task(handle.task))
            run_task(host, handle, *arguments)
            if not handle.error:
                handle.outcome = codec.decode_outcome(handle.task, codec.encode(handle.outcome))
        except Exception as error:
            handle.error = error

    monkeypatch.setattr(TaskHost, "execute_task", run_with_serialization)
