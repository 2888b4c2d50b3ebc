"""Lets several tests use the cluster at once, since they mostly wait.

A pod that finds no node would change what a test sees. So the nodes' CPUs are divided into shares, and a test's pods
request no more than the shares that it holds: one, unless it is marked. A test that holds all of them runs alone.
"""

import fcntl
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

# These fit on two nodes of two cores, beside the operator and kind's own pods.
SHARES = 4
SHARE_MILLICORES = 800

shares = pytest.mark.shares
exclusive = shares(SHARES)


def get_share_count(test):
    marker = test.get_closest_marker("shares")
    return marker.args[0] if marker else 1


def make_workers(count=1, millicores=SHARE_MILLICORES):
    """Return a FIMJob's `workers`, which request `millicores` in total."""
    return {"count": count, "memory": "384Mi", "cpu": f"{millicores // count}m"}


@contextmanager
def acquire_shares(share_count, directory):
    """Acquire `share_count` shares. Each is a lock on a file in `directory`, which all test processes use."""
    with ExitStack() as stack:
        unlocked_files = [stack.enter_context(open(directory / f"share-{number}", "w")) for number in range(SHARES)]
        # Only one test acquires shares at a time, which prevents deadlock.
        with open(directory / "gathering", "w") as acquisition_lock:
            fcntl.flock(acquisition_lock, fcntl.LOCK_EX)
            while SHARES - len(unlocked_files) < share_count:
                if share := next(filter(_try_lock, unlocked_files), None):
                    unlocked_files.remove(share)
                else:
                    time.sleep(0.1)
        yield


def _try_lock(file):
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
