from tests.e2e.capacity import exclusive, make_workers
from tests.e2e.settings import get_setting


@exclusive
def test_an_upgrade_from_the_last_release_keeps_a_finished_and_a_running_job(harness, operator, make_tiny_spec):
    chart = get_setting("OLD_CHART")
    image = get_setting("OLD_IMAGE")
    namespace = harness.namespace
    try:
        operator.install(chart, image)
        finished = namespace.submit(make_tiny_spec())
        finished.wait_for_success()
        before = namespace.api.get("FIMJob", finished.name)
        running = harness.start(workers=make_workers(2, 2000))
        harness.run_to_stage("pairs")
        assert harness.coordinator["spec"]["containers"][0]["image"] == image
    finally:
        operator.install()
    harness.run_to_stage("local mining")
    assert running.wait_for_status(plannedWorkers=2)["phase"] == "Running"
    harness.finish()
    running.wait_for_batch_job("Complete")
    assert running.get_last_coordinator()["metadata"]["uid"] == harness.coordinator["metadata"]["uid"]
    assert namespace.api.get("FIMJob", finished.name) == before
    finished.patch(ttlSecondsAfterFinished=9999)
