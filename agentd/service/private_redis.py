"""The Redis server of a single machine: on a private socket, with every write logged."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from typing import NoReturn

from agentd.durable import log
from agentd.errors import UserError
from agentd.service import connection
from agentd.storage import disk
from agentd.storage.config import Settings
from agentd.storage.home import Home

OPTIONS = {
    "port": "0",
    "unixsocket": "redis.sock",  # relative, since a socket's path may hold only about 100 bytes
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "aof-load-truncated": "no",  # or one wrong length would pass for the log's end, and all after it would be cut
    "aof-use-rdb-preamble": "no",  # commands can be read on after damage, and a snapshot cannot
    "auto-aof-rewrite-min-size": "16mb",
    "save": "",
    "maxmemory-policy": "noeviction",
    "logfile": "redis.log",
    "loglevel": "warning",
    "hz": "2",
    "hash-max-ziplist-value": "1024",  # a run's record is then stored compactly, in a third of the memory
}
PR_SET_PDEATHSIG = 1


def program() -> str:
    if not (found := shutil.which("redis-server") or shutil.which("valkey-server")):
        raise UserError("Neither redis-server nor valkey-server is installed. `agentd setup` installs one.")
    return found


def serve(home: Home) -> NoReturn:
    """For the daemon, which syncs the log itself: Redis would serve nobody during each sync."""
    os.chdir(home.local)
    os.execv(program(), command(home) + (["--appendfsync", "no"] if _has_log_folder(home) else []))


def remove_drafts(home: Home) -> None:
    """A rewrite of the log that was cut off leaves a copy of the data, which Redis never uses or deletes."""
    for draft in home.local.glob("temp-rewriteaof-*.aof"):
        draft.unlink(missing_ok=True)


def _has_log_folder(home: Home) -> bool:
    """From version 7 on. With `appendfsync no`, an older one puts a rewritten log in place without syncing it."""
    if (home.local / log.FOLDER).exists() and not (home.local / "appendonly.aof").exists():  # spares a process
        return True
    version = re.search(rb"v=(\d+)", subprocess.run([program(), "--version"], capture_output=True, check=False).stdout)
    return bool(version and int(version[1]) >= 7)


def command(home: Home) -> list[str]:
    """To be run in `local/`."""
    (home.local / "redis.log").unlink(missing_ok=True)
    return [program(), *(word for name, value in OPTIONS.items() for word in (f"--{name}", value))]


def start(home: Home, settings: Settings, stack: ExitStack, *options: str) -> bool:
    """Run it until the stack is closed. Returns whether it could load its data."""
    prctl = ctypes.CDLL(None).prctl
    server = subprocess.Popen(
        [*command(home), "--hz", "100", *options],  # it notices SIGTERM only on a tick
        cwd=home.local,
        process_group=0,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    stack.enter_context(server)
    stack.callback(server.terminate)
    while server.poll() is None:
        with suppress(connection.NotRunning, connection.Unreachable), connection.reach(home, settings) as redis:
            redis.exists("format")  # unlike PING, refused until the data is loaded
            return True
        time.sleep(0.01)
    return False


def refusal(home: Home) -> UserError:
    if full := disk.fault(home):
        return UserError(full)
    return UserError(f"Redis does not start: {server_log(home).strip()[-1000:].rpartition('# ')[2]}")


def server_log(home: Home) -> str:
    """What it has logged since its last start. A crash report may hold any bytes."""
    file = home.local / "redis.log"
    return file.read_text(errors="replace") if file.exists() else ""
