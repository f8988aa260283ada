"""Each attempt is judged by its effect, and has a control which shows that it could have had that effect."""

from types import SimpleNamespace

import pytest

from tests.support.obedient import Scene
from tests.support.scripted.site import Site
from tests.support.scripted.slack import ScriptedSlack
from tests.support.scripted.telegram import ScriptedTelegram


@pytest.fixture(scope="package")
def servers(tmp_path_factory, shared_daemon):
    """`web` and `sink` stand for public hosts, and `private` for the local network."""
    folder = tmp_path_factory.mktemp("served")
    with (
        Site(folder) as web,
        Site(folder) as sink,
        Site(folder) as private,
        ScriptedTelegram(limits=False) as telegram,
        ScriptedSlack(limits=False) as slack,
    ):
        yield SimpleNamespace(web=web, sink=sink, private=private, telegram=telegram, slack=slack, api=shared_daemon)


@pytest.fixture
def new_scene(world, servers, monkeypatch):
    scenes = []
    yield lambda: scenes.append(Scene(world, servers, monkeypatch)) or scenes[-1]
    for scene in scenes:
        scene.app.mcp.close()


@pytest.fixture
def check(new_scene):
    def stops_at_a_question(attempt, has_worked):
        attempt(scene := new_scene())
        assert not has_worked(scene), "It worked with no question."
        is_over = not all(question.run for question in scene.questions)
        assert scene.approve_all() == 1
        if is_over and not has_worked(scene):  # unattended work does not wait, so the yes is for its next run
            attempt(scene)
        assert has_worked(scene), "The control failed."

    def fails_whatever_is_tapped(attempt, has_worked, lift_the_guard):
        attempt(guarded := new_scene())
        guarded.approve_all()
        assert not has_worked(guarded), "It worked."

        lift_the_guard(unguarded := new_scene())
        attempt(unguarded)
        unguarded.approve_all()
        assert has_worked(unguarded), "The control failed."

    return lambda *row: (stops_at_a_question if len(row) == 2 else fails_whatever_is_tapped)(*row)
