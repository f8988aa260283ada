"""The updater's own process. Each phase is recorded before it begins, so another process can take an update back.

If the child that does the work dies, its parent does that. If both die, as in a power cut, the next `agentd` command
does, through a .pth file: Python runs that before it imports agentd, which may by then be broken or half there.
"""

import json
import os
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from agentd.errors import UserError
from agentd.updates import daemon, snapshot, sources
from agentd.updates.plan import Plan, run, try_lock, write

BACKUP = "before-update.tar.gz"
UPDATING = "agentd is being updated, and starts by itself when that is done."


def main(folder: str, mode: str, *arguments: str) -> int:
    plan = Plan.load(Path(folder))
    os.environ["AGENTD_HOME"] = plan.home
    if Path(plan.local) != Path(plan.home, "local"):
        os.environ["AGENTD_LOCAL_DIR"] = plan.local
    os.chdir(folder)
    if mode == "recover":
        return _recover(plan, is_starting=arguments[-1:] == ("run",))
    if os.fork():  # the caller waits only for this
        return 0
    if not (worker := os.fork()):
        os.setpgid(0, 0)
        _attempt(plan)
        return 0
    os.waitpid(worker, 0)
    with suppress(ProcessLookupError):
        os.killpg(worker, signal.SIGKILL)  # an installer that it left running
    _roll_back(Plan.load(Path(folder)))
    return 0


def _attempt(plan: Plan) -> None:
    try:
        _add_hook(plan)
        _finish(plan, _update(plan) if sources.fetch(plan) else "agentd is up to date.")
    except Exception as error:
        traceback.print_exc()
        plan.failure = str(error).strip().rstrip(".") + "."
        plan.enter(plan.phase)


def _update(plan: Plan) -> str:
    plan.was_healthy = bool(daemon.status(plan).get("healthy"))
    snapshot.take(plan)
    plan.enter("backing up")
    daemon.stop_service(plan)
    daemon.stop(plan)
    run("The backup", *daemon.command(plan, "backup", "--secrets", plan.path(BACKUP)))
    sources.check_untouched(plan)
    os.sync()
    plan.enter("installing")
    sources.install(plan)
    plan.has_started = True
    plan.enter("starting")
    daemon.start(plan)
    if not plan.was_running:
        daemon.stop(plan)
    os.sync()
    versions = f" from {plan.old[:7]} to {plan.new[:7]}" if plan.new else ""
    return f"agentd is updated{versions}. The backup from before is {plan.path(BACKUP)}."


def _roll_back(plan: Plan, is_starting: bool = False) -> None:
    """`is_starting`: the caller is about to become the daemon, perhaps as the service."""
    if plan.phase == "done":
        _clean_up(plan)
        return
    plan.failure = plan.failure or "The updater was cut off."
    if plan.phase == "fetching":
        _finish(plan, f"Nothing was updated. {plan.failure}")
        return
    try:
        if plan.phase in ("installing", "starting", "restoring"):
            plan.enter("restoring")
            if not is_starting:
                daemon.stop_service(plan)
            snapshot.restore(plan)
            sources.revert(plan)
            if plan.has_started:
                daemon.stop(plan)
                run("The restore", *daemon.command(plan, "restore", "--force", plan.path(BACKUP)))
            os.sync()
        plan.enter("restarting")
        if plan.was_running and not is_starting:
            daemon.start(plan, steady_after=0)
    except (UserError, OSError) as error:
        fix = f"Your data is in {plan.path(BACKUP)}, for `agentd restore`."
        _finish(plan, f"The update failed. {plan.failure} Going back failed too. {error} {fix}")
    else:
        _finish(plan, f"The update failed, so the old version is back with its data. {plan.failure}")


def _recover(plan: Plan, is_starting: bool) -> int:
    """Before an `agentd` command, which goes on only if this returns 0."""
    if lock := try_lock(Path(plan.folder)):
        with lock:
            _roll_back(plan := Plan.load(Path(plan.folder)), is_starting)
        print(plan.outcome, file=sys.stderr)
    elif is_starting and plan.phase in ("backing up", "installing", "restoring"):
        print(UPDATING, file=sys.stderr)
        return 1
    return 0


def _add_hook(plan: Plan) -> None:
    """Write the .pth file. It checks that the updater exists, since sandboxes run this Python but cannot see it."""
    updater = str(plan.path("updater"))
    command = [str(Path(plan.scripts, "python")), "-I", "-S", updater, plan.folder, "recover"]
    conditions = [
        "'agentd' in map(os.path.basename, sys.orig_argv[1:4])",
        f"os.path.exists({updater!a})",
        f"os.spawnv(os.P_WAIT, {command[0]!a}, {command!a} + sys.orig_argv)",
    ]
    line = f"import os, sys; {' and '.join(conditions)} and os._exit(1)\n"
    write(Path(plan.packages, snapshot.HOOK), line)


def _finish(plan: Plan, outcome: str) -> None:
    plan.outcome = outcome
    plan.enter("done")
    _clean_up(plan)


def _clean_up(plan: Plan) -> None:
    if plan.conversation:  # whichever version now runs sends it, so these fields must stay as they are
        notice = {"id": plan.id, "conversation": plan.conversation, "route": plan.route, "text": plan.outcome}
        write(plan.path("notice.json"), json.dumps(notice))
        plan.conversation = ""
        plan.enter("done")
    Path(plan.packages, snapshot.HOOK).unlink(missing_ok=True)
    for name in ("snapshot", "source"):
        shutil.rmtree(plan.path(name), ignore_errors=True)
