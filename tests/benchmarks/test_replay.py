import pytest

from benchmarks.harness import replay
from fimjob.stages.task import Task
from tests.runtime import harness, jobs


class TimedTask(Task[int], frozen=True):
    """Advances a fake clock by `seconds`. If `is_splittable`, it returns the remaining seconds once other workers are
    idle.
    """

    clock: list
    seconds: int
    is_splittable: bool = False

    def run(self, context):
        for elapsed in range(self.seconds):
            if elapsed and self.is_splittable and context.has_idle_workers():
                return self.seconds - elapsed
            self.clock[0] += 1
        return 0


def simulate(directory, workers, *tasks):
    clock = [0]
    simulation = replay.Simulation(workers, lambda: clock[0])

    def split_remaining(remaining_seconds):
        return (
            [TimedTask(clock, remaining_seconds // 2), TimedTask(clock, remaining_seconds - remaining_seconds // 2)]
            if remaining_seconds
            else []
        )

    with harness.open_test_run(directory, threads=1, listener=simulation) as run:
        simulation.attach(run, None)
        run.map("stage", [TimedTask(clock, *task) for task in tasks], split_remaining)
        clock[0] += 100
        run.map("next", [])
    assert simulation.serial["stage"] == 100
    return simulation.stages["stage"] - 100


@pytest.mark.parametrize(("workers", "seconds"), [(1, 12), (2, 7), (8, 4)])
def test_a_task_waits_for_a_free_worker_slot(tmp_path, workers, seconds):
    assert simulate(tmp_path, workers, [4], [2], [3], [3]) == seconds


def test_a_task_defers_work_only_after_later_tasks_have_ended(tmp_path):
    assert simulate(tmp_path, 2, [20, True], [2], [4]) == 6 + 7


def test_a_projected_job_really_runs(tmp_path):
    expected = jobs.compute_expected_rows(jobs.write_baskets(tmp_path / "baskets.dat"))
    record = replay.project(jobs.make_job(tmp_path, threads=1), workers=8)
    assert jobs.read_stored_rows(tmp_path / "out") == expected
    assert sum(record.stages.values()) == pytest.approx(record.seconds)
