"""Running agentd as a user who is not root. `python -m tests.support.unprivileged ARGS` runs pytest that way."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from agentd.storage.home import PACKAGE
from tests.support.functions import source_of
from tests.support.harness import until
from tests.support.scripted.model import call

NOBODY = 65534
BASE, CHECKOUT = Path(sys.base_prefix).resolve(), PACKAGE.resolve().parent


def as_user(folder, needed):
    """A command prefix for an ordinary user who owns `folder`, and can read `needed` even inside a closed folder."""
    if os.getuid():
        return []
    os.chown(folder, NOBODY, NOBODY)
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & stat.S_IXOTH}
    command = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    command += [word for above in sorted(closed) for word in ("--tmpfs", above)]
    command += [word for path in needed for word in ("--dir", path.parent, "--ro-bind", path, path)]
    return [*command, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def start(daemon, command, **env):
    """Returns the id of the user that it runs as."""
    folder = daemon.home.root.parent
    env = daemon.env | {"HOME": str(folder), "PATH": os.defpath} | env
    daemon.process = subprocess.Popen([*command, "run"], env=env, cwd=folder)
    until(lambda: daemon.process.poll() is not None or daemon.healthy())
    user = daemon.home.pid.stat().st_uid
    assert user != 0
    return user


def do_main_job(daemon, user):
    """A command, a note, and a function that the model writes and that then runs."""
    assert daemon.use(call("bash", command="id -u; python3 -c 'print(42)'")).text.split() == [str(user), "42"]
    assert "\nproxied\n" in daemon.use(call("bash", command="echo proxied", network=True)).text
    daemon.use(call("remember", note="The bike is blue."))
    until(lambda: daemon.http("GET", "/api/memory/search?q=bike")[1]["results"])
    source = source_of("greet", "ctx.notify(f'Hello from user {os.getuid()}')")
    daemon.use(call("write", path="functions/greet.py", content=source), "main")
    assert daemon.cli("functions", "run", "greet").returncode == 0
    daemon.heard("main", f"Hello from user {user}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        prefix = as_user(name, [BASE, CHECKOUT, Path(sys.prefix).resolve()])
        pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *sys.argv[1:]]
        sys.exit(subprocess.call([*prefix, *pytest], env=os.environ | {"HOME": name, "TMPDIR": name}))
