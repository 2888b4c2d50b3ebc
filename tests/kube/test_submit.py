import pytest

import fimjob

RUNNING = {"phase": "Running", "reason": "Running", "progress": {"stage": "pairs", "percent": 5}, "warnings": ["odd"]}
SUCCEEDED = {"phase": "Succeeded", "reason": "Completed", "message": "7 rows.", "result": {"rows": 7, "path": "/r"}}


@pytest.mark.parametrize(
    ("options", "namespace"),
    [
        ((), "shop"),
        (("--context=bare",), "default"),
        (("--set=metadata.namespace=own",), "own"),
        (("--set=metadata.namespace=own", "-n", "given"), "given"),
    ],
)
def test_the_job_is_created_with_the_kubeconfigs_credentials_in_the_right_namespace(server, submit, options, namespace):
    result = submit("--set", "workers.count=3", *options)
    assert (result.exit_code, result.stdout) == (0, "orders\n")
    assert server.created == [(f"/apis/fimjob.dev/v1alpha1/namespaces/{namespace}/fimjobs", "Bearer secret")]
    assert server.fimjob["spec"]["workers"] == {"count": 3}


def test_wait_prints_progress_once_retries_through_an_outage_and_gets_the_status_of_a_deleted_job(server, submit):
    server.watch_responses = [[RUNNING, RUNNING], 503, 410, [RUNNING, SUCCEEDED]]
    result = submit("--wait")
    assert result.exit_code == 0
    assert result.stderr.splitlines() == [
        "Warning: odd",
        "Running",
        "Stage: pairs",
        "Succeeded: 7 rows. The result is in /r",
    ]


@pytest.mark.parametrize(("reason", "code"), [("InvalidInput", 2), ("TooManyResults", 1), ("DeadlineExceeded", 1)])
def test_a_failure_is_the_exit_code(server, submit, reason, code):
    server.watch_responses = [[{"phase": "Failed", "reason": reason, "message": "because"}]]
    result = submit("--wait")
    assert (result.exit_code, result.stderr) == (code, f"Error: the FIMJob orders has failed with {reason}: because\n")


@pytest.mark.parametrize(("watch_responses", "expected_message"), [([[RUNNING]], "was deleted"), ([403], "not now")])
def test_a_job_that_cannot_be_watched_is_an_error(server, submit, watch_responses, expected_message):
    server.watch_responses = watch_responses
    result = submit("--wait")
    assert (result.exit_code, expected_message in result.stderr) == (1, True)


def test_an_identical_job_is_reused_and_a_different_job_with_its_name_is_rejected(server, submit):
    submit()
    server.fimjob["spec"] |= {"workers": {"count": 9}, "suspend": True}
    assert "exists already" in submit().stderr
    other = submit("--set=itemsets.minCount=3")
    assert (other.exit_code, "another FIMJob is named" in other.stderr) == (2, True)


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [("--set=itemsets.minCount=0", "minCount"), ("--set=metadata.name=", "needs"), ("--context=absent", "absent")],
)
def test_an_invalid_job_or_context_sends_no_request(server, submit, option, expected_message):
    result = submit(option)
    assert (result.exit_code, expected_message in result.stderr, server.created) == (2, True, [])


def test_an_unreachable_server_is_named(server, submit):
    server.shutdown(), server.server_close()
    assert f"no response from http://127.0.0.1:{server.server_port}" in submit().stderr


def test_python_gets_the_status_or_the_error_of_a_local_run(server):
    server.watch_responses = [[SUCCEEDED]]
    job = fimjob.submit("job.yaml", set={"output.path": "s3://bucket/result"}, wait=True, kubeconfig="kubeconfig")
    assert (job.name, job.namespace, job.status["result"]["rows"]) == ("orders", "shop", 7)
    with pytest.raises(fimjob.InvalidInput, match="not on a claim"):
        job.fetch("result")

    server.watch_responses = [[{"phase": "Failed", "reason": "OutOfMemory"}]]
    with pytest.raises(fimjob.NotEnoughMemory):
        fimjob.submit("job.yaml", wait=True, kubeconfig="kubeconfig")


@pytest.mark.parametrize(
    ("destination", "expected_message"), [("job.yaml", "exists already"), (".", "exists"), ("x.csv", "directory")]
)
def test_fetch_rejects_an_existing_or_mismatched_destination(
    server, submit, run_command, destination, expected_message
):
    submit()
    server.fimjob["status"] = SUCCEEDED
    result = run_command("fetch", "orders", "--kubeconfig=kubeconfig", "-o", destination)
    assert (result.exit_code, expected_message in result.stderr) == (2, True)
