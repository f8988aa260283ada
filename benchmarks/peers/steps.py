"""Checkpointed steps that do nothing, from spawning to the end: through the daemon's Redis, clock and Celery."""

import json
import statistics
import subprocess
import tempfile
import threading
from pathlib import Path

from agentd.durable import Handler, Kind
from agentd.durable.runner import Runner
from agentd.service import broker, connection
from benchmarks.measure import running_daemon, timed

NAMES = "100 checkpointed steps, ms", "50 runs of 10 steps at once, ms"
REPEATS = 9
STEPS = Kind("steps", int, None, queue="steps")


def workflow(ctx, steps):
    for number in range(steps):
        ctx.step("step", int, number)


def of_agentd():
    with running_daemon() as daemon:
        app, ready, ended = daemon.app, threading.Event(), threading.Semaphore(0)
        app.features.handlers[STEPS.name] = Handler(STEPS, workflow)
        runner = Runner(app.engine, "benchmark", app.settings.runs.lease)

        def execute(run):
            runner.execute(run)
            ended.release()

        def run_all(runs, steps):
            ids = [app.engine.spawn(STEPS, steps) for _ in range(runs)]
            for _ in ids:
                ended.acquire()
            assert app.engine.get(ids[-1]).status == "completed"

        celery = broker.celery_for(connection.redis_url(daemon.home, app.settings))
        arguments = celery, STEPS.queue, app.settings.runs.threads, execute, ready.set
        threading.Thread(target=broker.consume, args=arguments, daemon=True).start()
        ready.wait()
        run_all(1, 1)
        times = [timed(lambda shape=shape: run_all(*shape), REPEATS) for shape in ((1, 100), (50, 10))]
        return [statistics.median(each) * 1000 for each in times]


def of_dbos(python):
    with tempfile.TemporaryDirectory() as folder:
        command = [python, Path(__file__).with_name("dbos_steps.py"), f"{folder}/dbos.sqlite", str(REPEATS)]
        return json.loads(subprocess.check_output(command, cwd=folder).splitlines()[-1])
