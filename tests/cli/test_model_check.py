"""The tool round trip with which setup ends, and which `agentd doctor` makes."""

import pytest

from agentd.service.checks import check_model
from tests.support.scripted.model import call, error


@pytest.mark.parametrize(
    ("steps", "state", "text"),
    [
        ((call("door_code"), "It is 4711."), "ok", "called a tool"),
        ((error(400, message="does not support tools"),), "failed", "does not support tools"),
        ((call("door_code"), error(400, message="signature is missing")), "failed", "signature is missing"),
        (("I have no tools.",), "warning", "did not call the tool"),
    ],
    ids=["sound", "refuses tools", "refuses results", "ignores tools"],
)
def test_a_model_passes_only_if_it_calls_a_tool_and_takes_the_result(world, steps, state, text):
    w = world()
    w.model.script("door_code", *steps)
    finding = check_model(w.app)
    assert finding.state == state
    assert text in finding.text
