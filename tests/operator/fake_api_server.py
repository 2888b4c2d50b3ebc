"""An in-memory API server behind the operator's real client, with methods that simulate the kubelet."""

import copy
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from kubernetes.client import ApiClient

from fimjob.kube.api import Api
from fimjob_operator.reconcile import reconcile
from fimjob_operator.snapshot import INDEX_ANNOTATION, OWNER_LABEL, TRACKING_FINALIZER, Settings

NAME = "orders"
CHILD = "orders-abcde"
SPEC = {
    "input": {"path": "/data/orders.dat"},
    "itemsets": {"minSupport": 0.01},
    "output": {"path": "/data/result"},
    "workers": {"count": 2},
    "volumes": [{"claimName": "data", "mountPath": "/data"}],
}
SUCCESS = {
    "succeeded": True,
    "reason": "Completed",
    "message": "7 rows",
    "plan": {"beta": 0.5, "overfrequentItems": 1, "globalRounds": 2, "localShards": 0, "rowRanges": 3},
    "baskets": 4,
    "rows": 7,
}


def format_past_time(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()


class FakeApiServer(ApiClient):
    """One namespace with one FIMJob. `injected_errors` maps a request's number to the HTTP status to return."""

    def __init__(self, labels=None, **spec):
        super().__init__()
        self.objects = {}
        self.calls = []
        self.injected_errors = {}
        self.create_errors = {}
        self._serial = 0
        self.settings = Settings("operators", "fimjob:1")
        metadata = {"name": NAME, "namespace": "shop", "uid": "abcdef", "generation": 1, "labels": labels or {}}
        manifest = {"apiVersion": "fimjob.dev/v1alpha1", "kind": "FIMJob", "metadata": metadata}
        self.add_object("fimjobs", manifest | {"spec": copy.deepcopy(SPEC) | spec})
        self.add_claim("ReadWriteMany")

    fimjob = property(lambda self: self.objects["fimjobs", NAME])
    status = property(lambda self: self.fimjob["status"])
    state = property(lambda self: (self.status["phase"], self.status["reason"]))
    job = property(lambda self: self.objects["jobs", CHILD])
    template = property(lambda self: self.job["spec"]["template"]["spec"])

    def list_objects(self, plural):
        return [resource for (kind, _), resource in self.objects.items() if kind == plural]

    def reconcile(self):
        return reconcile(Api(self, "shop"), NAME, self.settings)

    def reconcile_twice(self):
        """Run the two reconciles that the operator performs before the cluster changes again."""
        self.reconcile()
        return self.reconcile()

    def update_spec(self, **spec):
        self.fimjob["spec"] |= spec
        self.fimjob["metadata"]["generation"] += 1

    def add_object(self, plural, resource):
        self._serial += 1
        defaults = {"name": f"n{self._serial}", "uid": f"u{self._serial}", "resourceVersion": "1"}
        resource["metadata"] = (
            defaults | {"creationTimestamp": f"2024-03-31T23:59:59.{self._serial:06}Z"} | resource["metadata"]
        )
        self.objects[plural, resource["metadata"]["name"]] = resource
        return resource

    def add_claim(self, mode):
        self.add_object("persistentvolumeclaims", {"metadata": {"name": "data"}, "spec": {"accessModes": [mode]}})

    def add_pod(self, index, phase="Pending", conditions=(), **state):
        """Add a pod with this completion index. The keyword argument is its container's state."""
        metadata = {"annotations": {INDEX_ANNOTATION: str(index)}, "labels": {OWNER_LABEL: self.job["metadata"]["uid"]}}
        metadata["finalizers"] = [TRACKING_FINALIZER]
        status = {"phase": phase, "conditions": list(conditions), "podIP": "127.0.0.1"}
        status["containerStatuses"] = [{"name": "worker", "state": state}] if state else []
        spec = self.template | ({"nodeName": "a"} if state else {})
        return self.add_object("pods", {"metadata": metadata, "spec": spec, "status": status})

    def add_unschedulable_pod(self, index, seconds=0):
        rejection = {"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}
        return self.add_pod(index, conditions=[rejection | {"lastTransitionTime": format_past_time(seconds)}])

    def add_running_pod(self, index):
        return self.add_pod(
            index, "Running", [{"type": "Ready", "status": "True"}], running={"startedAt": format_past_time(0)}
        )

    def add_terminated_pod(self, index, exit_status=None, code=0, reason="Completed"):
        termination = {"exitCode": code, "reason": reason, "message": json.dumps(exit_status) if exit_status else ""}
        return self.add_pod(index, "Failed" if code else "Succeeded", terminated=termination)

    def set_job_condition(self, kind, reason="", message=""):
        self.job["status"] = {"conditions": [{"type": kind, "status": "True", "reason": reason, "message": message}]}

    @property
    def job_conditions(self):
        """The type and reason of each condition of the Job."""
        return [(entry["type"], entry["reason"]) for entry in self.job.get("status", {}).get("conditions", [])]

    def add_warning_event(self, resource, reason, message):
        involved = {"uid": resource["metadata"]["uid"]}
        event = {"metadata": {}, "type": "Warning", "involvedObject": involved, "reason": reason, "message": message}
        self.add_object("events", event)

    def call_api(self, method, url, header_params=None, body=None, post_params=None, _request_timeout=None):
        parts = urlsplit(url)
        plural, name, *_ = [*parts.path.partition("/namespaces/shop/")[2].split("/"), None]
        self.calls.append((method, plural))
        if len(self.calls) in self.injected_errors:
            code = self.injected_errors[len(self.calls)]
            response = {"message": "try again"}
        else:
            code, response = self._serve(
                method, plural, name, dict(parse_qsl(parts.query)), json.loads(json.dumps(body))
            )
        return SimpleNamespace(status=code, read=lambda: json.dumps(response).encode())

    def _serve(self, method, plural, name, query, body):
        if method == "POST":
            if plural in self.create_errors:
                return self.create_errors[plural][0], {"message": self.create_errors[plural][1]}
            is_duplicate = (plural, body["metadata"].get("name")) in self.objects
            return (409, {"message": "already exists"}) if is_duplicate else (201, self.add_object(plural, body))
        if name is None:
            return 200, {
                "items": [resource for resource in self.list_objects(plural) if _matches_selector(resource, query)]
            }
        if (resource := self.objects.get((plural, name))) is None:
            return 404, {"message": "not found"}
        if method == "DELETE":
            del self.objects[plural, name]
        elif method == "PATCH":
            resource["spec"] |= body.get("spec", {})
            resource["metadata"].setdefault("annotations", {}).update(body.get("metadata", {}).get("annotations", {}))
        elif method == "PUT":
            resource["status"] = body["status"]
        return 200, resource


def _matches_selector(resource, query):
    if "labelSelector" in query:
        label, value = query["labelSelector"].split("=")
        return resource["metadata"]["labels"][label] == value
    return query["fieldSelector"] == f"type={resource['type']},involvedObject.uid={resource['involvedObject']['uid']}"
