import pytest

from thinflow.columns import strings


@pytest.fixture(autouse=True)
def _native_from_the_start(monkeypatch):
    monkeypatch.setattr(strings, "patience", 0)
