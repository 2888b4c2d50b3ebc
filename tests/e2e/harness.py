"""A job on S3 that has every stage, behind a proxy with which a test can pause it in any stage."""

import numpy as np

from tests.e2e.capacity import make_workers
from tests.e2e.cluster import wait_until
from tests.e2e.rows import compute_digest, read_summary

STAGES = ("read", "count", "compress", "pairs", "prefixes", "global rounds", "local mining", "write")
MINING = {"itemsets": {"minSupport": 0.02}, "beta": 0.5}


def generate_fimi_bytes(seed, basket_count=40_000):
    """Return FIMI text with some items frequent enough to need global rounds, and enough itemsets for several parts."""
    probabilities = np.concatenate([np.linspace(0.9, 0.3, 24), np.full(16, 0.05)])
    present = np.random.default_rng(seed).random((basket_count, len(probabilities))) < probabilities
    names = np.array([f"{item} " for item in range(len(probabilities))], "S3")
    cells = np.column_stack([np.where(present, names, b""), np.full(basket_count, b"\n", "S3")])
    return cells.tobytes().replace(b"\0", b"")


def is_task_request(request):
    """Return whether a request reads input or accesses a blob or part, unlike journal, probe, list and
    delete requests.
    """
    non_task_markers = ("/journal/", "probe-", "list-type=", ".json", "?delete")
    return request.method != "DELETE" and not any(marker in request.path for marker in non_task_markers)


class JobHarness:
    """Runs a job whose task requests are initially blocked."""

    def __init__(self, namespace, bucket, gate, expected, directory):
        self.namespace, self.bucket, self.gate = namespace, bucket, gate
        self.expected, self._directory = expected, directory

    def start(self, worker_count=2, source="baskets", **fields):
        self.spec = self.bucket.make_spec(
            source, self.gate.endpoint, **{"workers": make_workers(worker_count), **MINING, **fields}
        )
        self.gate.set_block_filter(is_task_request)
        self.job = self.namespace.submit(self.spec, name="trial")
        self.coordinator = self.job.wait_for_pod(0)
        return self.job

    def read_events(self, *event_types):
        """Return the events of `event_types` in the log of the first pod 0."""
        return self.namespace.read_events(self.coordinator, *event_types)

    def run_to_stage(self, stage, min_joined=1):
        """Run the job into `stage` once `min_joined` workers have joined. Return the index of a pod blocked in a task.

        A stage is logged before its tasks start and cannot end while one is blocked, so the log identifies a request's
        stage. The log may lag, though, so the stage's first requests may pass.
        """

        def step():
            # Reading a log loads the cluster, so wait for a blocked request first.
            blocked = wait_until(self.gate.get_blocked_requests, "a request", poll_interval=0.01)
            log = self.read_events("stage", "joined")
            stages = [event for event in log if event["event"] == "stage"]
            if stages and len(log) - len(stages) < min_joined:
                return None
            current_stage = stages[-1] if stages else {"stage": None}
            if current_stage["stage"] != stage:
                assert stage not in [event["stage"] for event in stages], f"the job ran through {stage}"
                for request in blocked:
                    request.released.set()
                return None
            # Pod 0 has one thread, so it leaves the second of two tasks to a worker.
            return [request for request in blocked if request.index or current_stage["tasks"] == 1 or not min_joined]

        return wait_until(step, stage, poll_interval=0.05)[-1].index

    def finish(self):
        """Unblock all requests. Assert that the job writes exactly the expected rows and no other files."""
        self.gate.open()
        status = self.job.wait_for_success()
        result = self.bucket.download(self.spec, self._directory)
        assert compute_digest(result) == self.expected
        assert status["result"]["rows"] == self.expected[0]
        assert sorted(path.name for path in result.iterdir()) == sorted(
            ["_summary.json", *read_summary(result)["parts"]]
        )
        return read_summary(result)
