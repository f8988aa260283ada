"""Starts the updater, in a process that outlives the daemon."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from agentd.errors import UserError
from agentd.storage import extras
from agentd.storage.config import Settings
from agentd.storage.files import read_text
from agentd.storage.home import PACKAGE, Home
from agentd.updates import other_homes
from agentd.updates.daemon import UNIT
from agentd.updates.plan import Plan, run, try_lock

MAIN = "import sys\n\nfrom agentd.updates.updater import main\n\nsys.exit(main(*sys.argv[1:]))\n"


def start(
    home: Home,
    settings: Settings,
    is_running: bool,
    source: Path | None = None,
    conversation: str = "",
    route: str = "",
) -> None:
    from uv import find_uv_bin

    pid = read_text(home.pid).strip() if is_running else ""
    _check_possible(home, settings, pid)
    (folder := home.update).mkdir(mode=0o700, exist_ok=True)
    if not (lock := try_lock(folder)):
        raise UserError("An update is already under way.")
    with lock, (folder / "update.log").open("w") as log:
        with suppress(FileNotFoundError):
            if json.loads((folder / "plan.json").read_text())["phase"] not in ("fetching", "done"):
                raise UserError("An earlier update was cut off. Any `agentd` command in a terminal takes it back.")
        for name in ("updater", "source", "snapshot"):
            shutil.rmtree(folder / name, ignore_errors=True)
        shutil.copytree(PACKAGE, folder / "updater/agentd", ignore=shutil.ignore_patterns("__pycache__", "starter"))
        (folder / "updater/__main__.py").write_text(MAIN)
        offered = metadata.metadata("agentd").get_all("Provides-Extra") or []
        plan = Plan(
            folder=str(folder),
            home=str(home.root),
            local=str(home.local),
            origin=_origin(source),
            packages=sysconfig.get_path("purelib"),
            scripts=sysconfig.get_path("scripts"),
            uv=find_uv_bin(),
            extras=[extra for extra in offered if extras.is_installed(extra)],
            is_service=_is_service(pid),
            was_running=is_running,
            conversation=conversation,
            route=route,
            id=f"update-{os.urandom(8).hex()}",
        )
        plan.enter("fetching")
        command = [sys.executable, "-I", "-S", str(folder / "updater"), str(folder), "update"]
        if plan.is_service:  # stopping a service ends every process in its control group
            command = ["systemd-run", "--user", "--scope", "--quiet", "--collect", *command]
        if subprocess.call(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=[lock.fileno()], start_new_session=True
        ):
            raise UserError(f"The updater did not start. See {log.name}.")


def _check_possible(home: Home, settings: Settings, pid: str) -> None:
    if not home.exists():
        raise UserError(f"There is no agentd in {home.root} yet. Run `agentd setup` first, or check AGENTD_HOME.")
    if pid == "1" or sys.prefix == sys.base_prefix or not os.access(sysconfig.get_path("purelib"), os.W_OK):
        raise UserError(f"agentd cannot replace itself in {sys.prefix}. Upgrade it the way it was installed.")
    if settings.redis_url:
        raise UserError("Other machines may share this Redis. Stop agentd on each, and upgrade them by hand.")
    if others := other_homes.running(home):
        stops = " and ".join(f"`AGENTD_HOME={shlex.quote(str(root))} agentd stop`" for root in others)
        raise UserError(f"Another home is running from this installation. Run {stops}, then update again.")


def _origin(source: Path | None) -> Any:
    if source:
        return {"url": source.resolve().as_uri(), "dir_info" if source.is_dir() else "archive_info": {}}
    if not (recorded := metadata.distribution("agentd").read_text("direct_url.json")):
        raise UserError("It is not recorded where agentd was installed from. Use `agentd update --from PATH`.")
    return json.loads(recorded)


def _is_service(pid: str) -> bool:
    with suppress(UserError, FileNotFoundError):  # there is no systemd, or no session of it
        return bool(pid) and pid == run("systemctl", "systemctl", "--user", "show", "-p", "MainPID", "--value", UNIT)
    return False
