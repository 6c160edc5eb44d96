import pytest

from retinue.run.flows.workflow import journaling


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(journaling, "FIRST_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(journaling, "MATCHING_SECONDS", 0.1)
