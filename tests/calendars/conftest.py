from contextlib import nullcontext
from importlib import import_module

import pytest

from agentd.calendars import child
from tests.support.calendars import Radicale


@pytest.fixture
def server(tmp_path):
    with Radicale(tmp_path).running() as server:
        yield server


@pytest.fixture
def no_child(monkeypatch):
    """Saves the start of a process for each call. Time limits need the main thread, so there are none."""

    def run(function, *arguments):
        module, name = function.split(".")
        return getattr(import_module(f"agentd.calendars.{module}"), name)(*arguments)

    monkeypatch.setattr(child, "run", run)
    monkeypatch.setattr("agentd.calendars.reading._time_limit", nullcontext)
