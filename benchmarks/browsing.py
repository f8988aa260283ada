"""What the browser's benchmarks share: the real tool, called from real turns, with no network but loopback."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from queue import SimpleQueue

from benchmarks.measure import ISOLATED
from tests.support.browsing import Browsing, browser
from tests.support.scripted.model import ScriptedModel
from tests.support.world import World, bare_redis

IN_NAMESPACE = "BENCHMARK_IN_NAMESPACE"


def isolate(install):
    """Calls `install` while there is a network, and starts this program again without one."""
    if IN_NAMESPACE not in os.environ:
        install()
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        os.execvpe(ISOLATED[0], [*ISOLATED, sys.executable, *sys.orig_argv[1:]], env | {IN_NAMESPACE: "1"})


@contextmanager
def agent_for(site):
    with tempfile.TemporaryDirectory() as name, bare_redis(Path(name)) as redis, ScriptedModel() as model:
        os.environ.update(model.environment)
        with closing(Browsing(World(redis, Path(name), model, allow_private=[site.host]))) as agent:
            yield agent


@contextmanager
def turn(agent, words, chat="main"):
    """Gives a function that has the model call the tool, and returns what the model is told."""
    calls, results = SimpleQueue(), SimpleQueue()

    def script():
        results.put("")
        while call := calls.get():
            results.put((yield call))

    def use(action, **arguments):
        calls.put(browser(action, **arguments))
        result = results.get()
        assert result is not None, "The turn ended."
        return result

    with ThreadPoolExecutor(1) as pool:
        pool.submit(agent.run, words, script, chat=chat).add_done_callback(lambda _: results.put(None))
        try:
            results.get()
            yield use
        finally:
            calls.put(None)
