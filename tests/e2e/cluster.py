"""Drives the cluster as a user would, with kubectl and helm. Polling goes through the API, which is cheaper."""

import json
import subprocess
import time
from pathlib import Path

from kubernetes import client

from fimjob.kube.connection import connect
from fimjob_operator.snapshot import get_completion_index, is_running

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/fimjob"
OPERATOR = "fimjob-e2e-operator"
# Far above any expected duration: a wait returns as soon as its condition holds.
TIMEOUT_SECONDS = 300
EVICT_IMMEDIATELY = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 0,
}


def wait_until(condition, description, poll_interval=0.2):
    """Poll `condition` and return its first truthy value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(poll_interval)
    return value


def run_command(*command, stdin=None, check=True):
    process = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert not (check and process.returncode), f"{' '.join(map(str, command))}: {process.stderr}"
    return process.stdout if check else process


class Namespace:
    """One namespace of the named context."""

    def __init__(self, context, name):
        self.context, self.name = context, name
        self.api = connect(None, context, name)

    def create(self):
        """Create the namespace, with the `restricted` Pod Security level enforced on every pod."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted", "fimjob.dev/e2e": "true"}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})
        self.run_kubectl("wait", "--for=create", "serviceaccount/default", f"--timeout={TIMEOUT_SECONDS}s")
        return self

    def run_kubectl(self, *arguments, **options):
        return run_command("kubectl", f"--context={self.context}", f"--namespace={self.name}", *arguments, **options)

    def run_helm(self, *arguments, **options):
        return run_command("helm", f"--kube-context={self.context}", f"--namespace={self.name}", *arguments, **options)

    def apply(self, *objects, verb="apply", **options):
        text = "\n".join(map(json.dumps, objects))
        return self.run_kubectl(verb, "--filename=-", "--output=name", stdin=text, **options)

    def submit(self, *specs, name="job", **metadata):
        """Create FIMJobs at once, under generated names."""
        created = self.apply(
            *(build_manifest(spec, generateName=f"{name}-", **metadata) for spec in specs), verb="create"
        )
        jobs = [FIMJob(self, line.partition("/")[2]) for line in created.split()]
        return jobs[0] if len(specs) == 1 else jobs

    def read_log(self, pod):
        api = client.CoreV1Api(self.api.client)
        name, container = pod["metadata"]["name"], pod["spec"]["containers"][-1]["name"]  # a sidecar comes first
        return api.read_namespaced_pod_log(name, self.name, container=container, _preload_content=False).data.decode()

    def read_events(self, pod, *event_types):
        """Return the events in a pod's log whose type is in `event_types`."""
        lines = (
            json.loads(line) for line in self.read_log(pod).splitlines(True) if line[0] == "{" and line[-1] == "\n"
        )
        return [line for line in lines if line["event"] in event_types]

    def wait_for_pods_to_stop(self, selector="fimjob.dev/job"):
        live_selector = "status.phase!=Succeeded,status.phase!=Failed"
        wait_until(
            lambda: not self.api.list("Pod", labelSelector=selector, fieldSelector=live_selector), "the pods to end"
        )

    def delete_pod(self, pod):
        """Delete a pod and wait until its process has ended. The object may remain for ten seconds, until it is
        replaced.
        """
        self.run_kubectl("delete", "pod", pod["metadata"]["name"], "--now", "--wait=false")
        self.wait_for_pod_end(pod)

    def wait_for_pod_end(self, pod):
        name = pod["metadata"]["name"]
        wait_until(
            lambda: not (current := self.api.get("Pod", name)) or current["status"]["phase"] != "Running",
            f"{name} to end",
        )


class Operator(Namespace):
    """The chart's release."""

    def __init__(self, context, image):
        super().__init__(context, OPERATOR)
        self.image = image

    def install(self, chart=CHART, image=None, **values):
        repository, _, tag = (image or self.image).rpartition(":")
        values |= {
            "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
            "tolerations": [EVICT_IMMEDIATELY],
        }
        # The CPU request also sets the operator's scheduling weight on a busy node.
        values["resources"] = {"requests": {"cpu": "300m"}}
        self.run_helm("upgrade", "--install", "fimjob", chart, "--values=-", stdin=json.dumps(values))
        self.wait()

    def remove(self):
        """Uninstall the release, and delete all resources that the suite created."""
        self.run_helm("uninstall", "fimjob", "--ignore-not-found")
        self.run_kubectl("delete", "crd/fimjobs.fimjob.dev", "--ignore-not-found")
        self.run_kubectl("delete", "namespaces,persistentvolumes", "--selector=fimjob.dev/e2e", "--wait=false")

    def scale(self, replicas):
        self.run_kubectl("scale", "deployment/fimjob", f"--replicas={replicas}")
        wait_until(lambda: len(self._list_pods()) == replicas, f"{replicas} operator pods")

    def wait(self):
        """Wait until the operator's pod is ready, and return it."""
        self.run_kubectl("rollout", "status", "deployment/fimjob", f"--timeout={TIMEOUT_SECONDS}s")
        return wait_until(lambda: next(filter(is_serving, self._list_pods()), None), "the operator")

    def _list_pods(self):
        return self.api.list("Pod", labelSelector="app.kubernetes.io/component=operator")


def is_serving(pod):
    ready = any(
        condition["type"] == "Ready" and condition["status"] == "True"
        for condition in pod["status"].get("conditions", [])
    )
    return ready and "deletionTimestamp" not in pod["metadata"]


def build_manifest(spec, **metadata):
    return {"apiVersion": "fimjob.dev/v1alpha1", "kind": "FIMJob", "metadata": metadata, "spec": spec}


class FIMJob:
    def __init__(self, namespace, name):
        self.namespace, self.name = namespace, name
        self.selector = f"fimjob.dev/job={name}"

    @property
    def status(self):
        return self.namespace.api.get("FIMJob", self.name).get("status", {})

    def patch(self, **spec):
        self.namespace.run_kubectl(
            "patch", "fimjob", self.name, "--type=merge", f"--patch={json.dumps({'spec': spec})}"
        )

    def wait_for_status(self, **expected):
        """Wait until the status has the `expected` fields, and return it. Fails at once if the job completes without
        them.
        """

        def get_matching_status():
            if expected.items() <= (status := self.status).items():
                return status
            assert "completionTime" not in status, f"{self.name} ended as {status}"
            return None

        return wait_until(get_matching_status, f"{self.name} to have {expected}")

    def wait_for_success(self):
        return self.wait_for_status(phase="Succeeded")

    def wait_for_completion(self):
        return wait_until(lambda: "completionTime" in (status := self.status) and status, f"{self.name} to end")

    def list_pods(self):
        return self.namespace.api.list("Pod", labelSelector=self.selector)

    def wait_for_pod(self, index):
        """Wait for a running pod with the completion index `index`, and return it."""

        def find_running_pod():
            assert "completionTime" not in (status := self.status), f"{self.name} ended as {status}"
            return next(
                (pod for pod in self.list_pods() if get_completion_index(pod) == index and is_running(pod)), None
            )

        return wait_until(find_running_pod, f"pod {index} of {self.name}")

    def wait_for_batch_job(self, condition):
        """Wait until the batch Job is Complete or Failed."""
        name = self.wait_for_completion()["jobName"]
        self.namespace.run_kubectl(
            "wait", f"job/{name}", f"--for=condition={condition}", f"--timeout={TIMEOUT_SECONDS}s"
        )

    def get_last_coordinator(self):
        """Return the pod 0 that wrote the exit status."""
        self.wait_for_completion()
        ended = (pod for pod in self.list_pods() if get_completion_index(pod) == 0)
        return max(ended, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def wait_for_pods_to_stop(self):
        self.namespace.wait_for_pods_to_stop(self.selector)
