import pytest


@pytest.fixture(autouse=True)
def progress_responses(monkeypatch):
    """Mocks pod 0's progress endpoint, which returns the last entry of this list."""
    responses = [None]
    monkeypatch.setattr("fimjob_operator.observe.read_progress", lambda *_, **__: responses[-1])
    return responses
