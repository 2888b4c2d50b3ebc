"""A job's budget, from its options and from the limits of the container that it runs in."""

import math

from fimjob.plan.memory import MIB, RESERVED_BYTES, Budget, create_budget
from fimjob.spec.job import Job
from fimjob.spec.quantity import parse_cpu, parse_memory
from fimjob.system.limits import count_usable_cores, get_physical_memory, read_container_limits
from fimjob.system.memory import get_resident_excess
from fimjob.system.paths import is_url

# Memory that is reserved beyond RESERVED: for gRPC, for each stream that pod 0 serves, and for object store clients.
GRPC_BYTES = 16 * MIB
STREAM_BYTES = 384 << 10
OBJECT_STORE_BYTES = 24 * MIB


def compute_budget(job: Job, *, pod: bool = False, has_cache: bool = True) -> Budget:
    """The budget of each process of the job. `workers.cpu` applies only in a pod."""
    cores = count_usable_cores()
    if pod and job.workers.cpu is not None:
        cores = min(cores, math.ceil(parse_cpu(job.workers.cpu)))
    reserved = RESERVED_BYTES + (GRPC_BYTES + STREAM_BYTES * job.workers.count if pod else 0)
    if any(is_url(str(path)) for path in (*job.input_paths, job.output.path, job.work_dir)):
        reserved += OBJECT_STORE_BYTES
    return create_budget(_compute_allowed_bytes(job), job.threads or cores, reserved, has_cache)


def _compute_allowed_bytes(job: Job) -> int:
    limit = read_container_limits()[0]
    if job.workers.memory is not None:
        return int(min(parse_memory(job.workers.memory), limit))
    if limit >= (physical_bytes := get_physical_memory()):
        return physical_bytes // 2
    # A Python caller's data counts against the container too. Rounding gives a second run the same budget.
    unit = 64 * MIB
    return int(limit) - math.ceil(get_resident_excess(RESERVED_BYTES) / unit) * unit
