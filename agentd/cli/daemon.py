"""Starting and stopping the daemon from outside."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from agentd.cli import wizard
from agentd.cli.client import Client, Unreachable
from agentd.cli.output import note
from agentd.errors import UserError
from agentd.storage.files import read_text
from agentd.storage.home import Home
from agentd.strings import last_line

START_TIMEOUT = 60
STOP_TIMEOUT = 20
POLL_INTERVAL = 0.05


def is_running(home: Home) -> bool:
    """Judged by the lock, because a pid file outlives a crash."""
    try:
        with home.lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def ensure_daemon(home: Home) -> Client:
    """A client of a daemon that answers. A new home is set up first, and a daemon is started if none runs."""
    if not home.exists():
        wizard.run(home)
    client, child = Client(home), None
    errors = home.local / "daemon.stderr"
    deadline = time.monotonic() + START_TIMEOUT
    while time.monotonic() < deadline:
        with suppress(Unreachable):
            client.status()
            return client
        # A child that ends while the lock is held lost a race to another one, which will do as well.
        if (child is None or child.poll() is not None) and not is_running(home):
            if child:
                raise UserError(last_line(read_text(errors)) or f"The daemon ended as it started. See {home.log}.")
            home.create()
            with errors.open("w") as stderr:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", "agentd", "run"],
                    cwd=home.root,
                    env={**os.environ, "AGENTD_HOME": str(home.root)},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=stderr,
                    start_new_session=True,
                )
            if sys.stderr.isatty():
                note("Starting the daemon in the background. `agentd stop` ends it.")
        time.sleep(POLL_INTERVAL)
    raise UserError(f"The daemon gave no answer in {START_TIMEOUT} s. See {home.log}.")


def stop_daemon(home: Home) -> bool:
    """Stop the daemon and wait for its end. False if none was running."""
    if not is_running(home):
        return False
    pid = ""
    deadline = time.monotonic() + STOP_TIMEOUT
    while is_running(home):
        if time.monotonic() > deadline:
            raise UserError(f"The daemon (pid {pid}) has not stopped after {STOP_TIMEOUT} s. See {home.log}.")
        # A daemon that has only just taken the lock has yet to write its pid.
        if not pid and (pid := read_text(home.pid).strip()):
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)
        time.sleep(POLL_INTERVAL)
    return True
