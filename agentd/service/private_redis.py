"""The Redis server of a single machine: on a private socket, with every write synced."""

import logging
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import NoReturn

from agentd import disk
from agentd.errors import Problem
from agentd.files import read_text
from agentd.home import Home

OPTIONS = {
    "port": "0",
    "unixsocket": "redis.sock",  # relative, since a socket's path may hold only about 100 bytes
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "auto-aof-rewrite-min-size": "16mb",
    "save": "",
    "maxmemory-policy": "noeviction",
    "logfile": "redis.log",
    "loglevel": "warning",
    "hz": "2",
}
log = logging.getLogger(__name__)


def program() -> str:
    if not (found := shutil.which("redis-server") or shutil.which("valkey-server")):
        raise Problem("Neither redis-server nor valkey-server is installed. `agentd setup` installs one.")
    return found


def serve(home: Home) -> NoReturn:
    os.chdir(home.local)
    os.execv(program(), command(home))


def command(home: Home) -> list[str]:
    """To be run in `local/`."""
    if "Bad file format reading the append only file" in last_words(home):
        _cut_torn_end(home)
    (home.local / "redis.log").unlink(missing_ok=True)
    return [program(), *(word for name, value in OPTIONS.items() for word in (f"--{name}", value))]


def refusal(home: Home) -> Problem:
    if full := disk.fault(home):
        return Problem(full)
    return Problem(f"Redis does not start: {last_words(home).rpartition('# ')[2]}")


def last_words(home: Home) -> str:
    return read_text(home.local / "redis.log").strip()[-1000:]


def _cut_torn_end(home: Home) -> None:
    """Redis skips a short last command by itself, but not the garbage that a power cut can leave."""
    logs = home.local / "appendonlydir"
    kept = shutil.copytree(logs, home.local / f"damaged-{time.time_ns()}")
    log.warning("The end of the Redis log is damaged and is cut off. The log as it was is in %s", kept)
    checker = Path(program()).name.replace("server", "check-aof")  # the server is its own checker under that name
    command = [checker, "--fix", str(logs / "appendonly.aof.manifest")]
    subprocess.run(command, executable=program(), input=b"y\n", capture_output=True, check=False)
