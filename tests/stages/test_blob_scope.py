from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from fimjob.errors import NotEnoughMemory, StorageError, TooManyResults
from fimjob.stages.blob_scope import BlobScope
from tests.local_run import open_run
from tests.runtime.harness import JOB, Store, make_budget


@pytest.fixture
def run():
    with open_run(JOB, make_budget()) as run:
        yield run


@pytest.mark.parametrize(
    ("error_type", "is_freed"),
    [(None, True), (TooManyResults, True), (NotEnoughMemory, True), (StorageError, False), (KeyboardInterrupt, False)],
)
def test_a_scope_frees_its_blobs_unless_the_job_may_resume(run, error_type, is_freed):
    initial, added, detached = run.map("store", [Store(3), Store(4), Store(5)])
    with pytest.raises(error_type) if error_type else nullcontext(), BlobScope(run, initial, None) as scope:
        scope.add([[SimpleNamespace(blob=added)], detached])
        scope.detach(detached)
        if error_type:
            raise error_type
    assert set(run.scratch.take_discarded()) == ({initial, added} if is_freed else set())


def test_a_blob_that_is_freed_early_is_freed_once(run):
    early, late = run.map("store", [Store(3), Store(4)])
    with BlobScope(run, early, late) as scope:
        scope.free(early)
        assert run.scratch.take_discarded() == [early]
    assert run.scratch.take_discarded() == [late]
