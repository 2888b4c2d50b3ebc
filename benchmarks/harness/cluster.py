"""Run workloads as FIMJobs, in a namespace of their own, on a cluster that is named explicitly."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import ceil
from pathlib import Path

import msgspec

from benchmarks.harness import measure
from benchmarks.harness.process import OVER_TIME, ROOT
from benchmarks.harness.records import Record
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload
from fimjob.spec.loading.manifest import API_VERSION
from fimjob.system.limits import count_usable_cores

# The namespace, the volume, the claim and each FIMJob share one name. The Helm release needs a different one.
NAME = "fimjob-bench"
RELEASE = "fimjob-bench-operator"


class Cluster(msgspec.Struct, frozen=True):
    """`directory` has the same path on this machine, on every node and in the pods."""

    context: str
    directory: Path

    def run_kubectl(self, *arguments: str, stdin: object = None) -> bytes:
        command = ["kubectl", "--context", self.context, "--namespace", NAME, *arguments]
        return subprocess.run(command, input=msgspec.json.encode(stdin), stdout=subprocess.PIPE, check=True).stdout

    def create(self, kind: str, spec: object, version: str = "v1") -> None:
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": NAME}, "spec": spec}
        self.run_kubectl("create", "--filename", "-", stdin=manifest)

    def run(self, workload: Workload, file: Path, session: Session, workers: int = 1, cpu: int = 0) -> Record:
        """Repeat a FIMJob. The time is from its summary, and the figure `complete` is the time that `run_once`
        measures.
        """

        def run(output: Path) -> Record:
            record = self.run_once(workload, file, output, session.cap, workers, cpu)
            if not record.error and (summary := measure.read_summary(output)):
                return Record(summary.seconds, peak=summary.peak_memory, figures={"complete": record.seconds})
            return record

        return measure.measure_with_digest(run, session.repeats, self.directory)

    def run_once(
        self, workload: Workload, file: Path, output: Path, timeout: float, workers: int = 1, cpu: int = 0
    ) -> Record:
        """Measure the time from a FIMJob's creation to its completion. `output` must be inside `directory`."""
        spec = msgspec.to_builtins(self._with_copies(workload).build_job(self._copy(file), output))
        spec.setdefault("workers", {}).update(count=workers, cpu=cpu or count_usable_cores())
        spec |= {
            "volumes": [{"claimName": NAME, "mountPath": str(self.directory)}],
            "activeDeadlineSeconds": ceil(timeout),
        }
        output.parent.chmod(0o777)  # a pod writes as another user
        start = time.perf_counter()
        self.create("FIMJob", spec | {"backoffLimit": 0}, API_VERSION)  # a retry would hide an OOM kill
        # Polling with kubectl would take a tenth of a core from the pods, so this waits with one watch.
        wait_flags = "--for=jsonpath={.status.completionTime}", f"--timeout={2 * timeout + 60}s"
        self.run_kubectl("wait", "fimjob", NAME, *wait_flags)
        seconds = time.perf_counter() - start
        status = msgspec.json.decode(self.run_kubectl("get", "fimjob", NAME, "--output=jsonpath={.status}"))
        self.run_kubectl("delete", "fimjob", NAME)
        if status["phase"] == "Succeeded":
            return Record(seconds, rows=status["result"]["rows"])
        return (
            Record(timeout, error=OVER_TIME)
            if status["reason"] == "DeadlineExceeded"
            else Record(error=status["message"])
        )

    def _with_copies(self, workload: Workload) -> Workload:
        """Return the workload with its item table, joined table and input rows copied to the shared directory."""
        input_rows = workload.input_rows and str(self._copy(Path(workload.input_rows)))
        options = dict(workload.options)
        if "labels" in options:
            options["labels"] = str(self._copy(Path(options["labels"])))
        if "join" in options:
            options["join"] = [str(self._copy(Path(options["join"])))]
        return msgspec.structs.replace(workload, input_rows=input_rows, options=options)

    def _copy(self, file: Path) -> Path:
        copy = self.directory / file.parent.name / file.name
        if not copy.exists():
            copy.parent.mkdir(exist_ok=True)
            _ = shutil.copytree(file, copy) if file.is_dir() else shutil.copyfile(file, copy)
        return copy


@contextmanager
def install_chart(context: str, image: str, volume: Path) -> Iterator[Cluster]:
    """Install the chart and a claim on `volume`, a directory that the nodes share, and remove them afterwards."""
    with ExitStack() as cleanup:
        cluster = Cluster(context, cleanup.enter_context(measure.create_scratch_directory(volume.resolve())))
        cluster.create("Namespace", {})
        cleanup.callback(cluster.run_kubectl, "delete", "namespace", NAME)
        size = {"storage": "100Gi"}
        shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        cluster.create(
            "PersistentVolume", shared | {"capacity": size, "hostPath": {"path": os.fspath(cluster.directory)}}
        )
        cleanup.callback(cluster.run_kubectl, "delete", "persistentvolume", NAME, "--wait=false")
        cluster.create("PersistentVolumeClaim", shared | {"volumeName": NAME, "resources": {"requests": size}})

        helm = ["helm", "--kube-context", context, "--namespace", NAME]
        repository, _, tag = image.rpartition(":")
        values = f"--set=image.repository={repository},image.tag={tag},watchNamespaces={{{NAME}}},crd.keep=false"
        chart = ROOT / "charts" / "fimjob"
        cleanup.callback(subprocess.run, [*helm, "uninstall", RELEASE], stdout=subprocess.DEVNULL)
        subprocess.run([*helm, "install", RELEASE, chart, values, "--wait"], stdout=subprocess.DEVNULL, check=True)
        yield cluster
