"""Stops and starts whichever version is installed, through its own command line."""

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentd.errors import UserError
from agentd.updates.plan import Plan, run

UNIT = "agentd.service"
HEALTH_TIMEOUT = 180  # migrations included
STEADY_AFTER = 2  # seconds of health, so that a version that starts and then dies does not pass
POLL_INTERVAL = 0.3


def command(plan: Plan, *arguments: str | Path) -> list[str | Path]:
    return [Path(plan.scripts, "python"), "-P", "-m", "agentd", *arguments]


def status(plan: Plan) -> Any:
    with suppress(ValueError):
        return json.loads(subprocess.run(command(plan, "status", "--json"), capture_output=True).stdout)
    return {}


def stop_service(plan: Plan) -> None:
    """Through systemd, which would otherwise go on restarting a version that fails."""
    if plan.is_service:
        run("Stopping the service", "systemctl", "--user", "stop", UNIT)


def stop(plan: Plan) -> None:
    run("Stopping agentd", *command(plan, "stop"))


def start(plan: Plan, steady_after: float = STEADY_AFTER) -> None:
    """Returns once it is healthy. If agentd had a fault before, such as a revoked token, running roles are enough."""
    child, errors = None, Path(plan.local, "daemon.stderr")
    if plan.is_service:
        subprocess.run(["systemctl", "--user", "reset-failed", UNIT], capture_output=True)
        run("Starting the service", "systemctl", "--user", "start", UNIT)
    else:
        with errors.open("w") as stderr:
            child = subprocess.Popen(
                command(plan, "run"), cwd=plan.home, stdout=subprocess.DEVNULL, stderr=stderr, start_new_session=True
            )
    deadline, since, state = time.monotonic() + HEALTH_TIMEOUT, None, dict[str, Any]()
    while time.monotonic() < deadline:
        state = status(plan)
        if state.get("healthy") or (not plan.was_healthy and state.get("roles") and all(state["roles"].values())):
            since = since or time.monotonic()
            if time.monotonic() - since >= steady_after:
                return
        elif child and child.poll() is not None and not state.get("running"):
            last_line = errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"It ended as it started: {last_line[:300]}")
        else:
            since = None
        time.sleep(POLL_INTERVAL)
    if child:
        child.terminate()
    raise UserError(f"It was not healthy after {HEALTH_TIMEOUT} s. {' '.join(state.get('problems', []))}")
