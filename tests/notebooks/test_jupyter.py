"""fimjob in a real Jupyter kernel, which the test drives as a notebook's page does."""

import pytest
from jupyter_client.manager import start_new_kernel

pytestmark = pytest.mark.timeout(240)

SETUP = """
import fimjob, numpy, threading
small = [["bread", "butter"], ["bread"]]
fimjob.itemsets(small, min_count=1, kind="maximal")
dense = numpy.random.default_rng(0).random((2000, 200)) < 0.7
"""
# This would take days.
LONG_JOB = (
    "fimjob.itemsets(dense, min_count=20, kind='maximal', max_results=0, memory='512Mi', threads={}, work_dir='w')"
)


class Notebook:
    def __init__(self, directory):
        self.manager, self.client = start_new_kernel(cwd=str(directory), startup_timeout=120)

    def iter_outputs(self, code):
        """Execute a cell, and yield the message type and content of each output."""
        cell = self.client.execute(code, stop_on_error=False)
        while True:
            message = self.client.get_iopub_msg(timeout=200)
            if message["parent_header"].get("msg_id") == cell:
                if message["content"].get("execution_state") == "idle":
                    return
                if message["msg_type"] not in ("status", "execute_input"):
                    yield message["msg_type"], message["content"]

    def evaluate(self, code):
        [(message_type, content)] = self.iter_outputs(code)
        assert message_type == "execute_result", content
        return content["data"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def notebook(directory):
    notebook = Notebook(directory)
    try:
        assert "error" not in dict(notebook.iter_outputs(SETUP))
        yield notebook
    finally:
        notebook.client.stop_channels()
        notebook.manager.shutdown_kernel(now=True)


def test_a_short_job_shows_nothing_but_its_table(notebook):
    assert "<table" in notebook.evaluate("fimjob.itemsets(small, min_count=1)")["text/html"]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_job_shows_one_bar_and_an_interrupt_stops_it(notebook, directory, threads):
    outputs = notebook.iter_outputs(LONG_JOB.format(threads))
    message_type, first = next(outputs)
    assert message_type == "display_data" and "% |" in first["data"]["text/html"]
    updates = [next(outputs) for _ in range(3)]
    notebook.manager.interrupt_kernel()
    *later, (_, error) = outputs
    updates += later
    assert error["ename"] == "KeyboardInterrupt"
    assert {(message_type, content["transient"]["display_id"]) for message_type, content in updates} == {
        ("update_display_data", first["transient"]["display_id"])
    }
    assert updates[-1][1]["data"] == {"text/plain": ""}

    # A task that was not cancelled would keep its thread alive, and this join would hang.
    notebook.evaluate("[thread.join() for thread in threading.enumerate() if thread.name == 'fimjob']")
    assert not list(directory.glob("w/*"))
    assert notebook.evaluate("len(fimjob.itemsets(small, min_count=1))")["text/plain"] == "3"
