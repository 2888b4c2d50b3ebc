from tests.runtime.harness import reset_task_state  # noqa: F401
