import pytest
from hypothesis import HealthCheck, settings

from tests.support.harness import Daemon, unique
from tests.support.scripted.model import ScriptedModel
from tests.support.scripted.site import Site
from tests.support.world import World, bare_redis

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("shared"))
    try:
        yield daemon.start()
    finally:
        daemon.close()


@pytest.fixture
def daemon(shared_daemon):
    """A running daemon on default settings that tests share: use names of your own, and leave it as it was."""
    shared_daemon.model.refused.clear()
    yield shared_daemon
    assert not [reason for _, reason in shared_daemon.model.refused]


@pytest.fixture
def fresh(tmp_path):
    """A daemon of the test's own, not yet started."""
    daemon = Daemon(tmp_path)
    yield daemon
    daemon.close()


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def other(tmp_path):
    """A second site."""
    with Site(tmp_path) as other:
        yield other


@pytest.fixture
def chat():
    """A name that serves as a conversation's and as a script's marker."""
    return unique("chat")


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    """A bare server, for tests that run the engine in their own process."""
    with bare_redis(tmp_path_factory.mktemp("redis")) as client:
        yield client


@pytest.fixture
def world(redis, tmp_path, monkeypatch):
    """Makes a `World` with the given settings."""
    with ScriptedModel(key=unique("key")) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield lambda **options: World(redis, tmp_path, model, **options)
