"""grep and find."""

import os
import subprocess
import threading
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import Field

from agentd.app import App
from agentd.errors import Problem
from agentd.loop.tools import Arguments, Output, Tool, Use
from agentd.safety.boundary import Boundary

MOST = 200
SECONDS = 30
SKIPPED = (".git", "node_modules", "__pycache__", ".venv")


class Grep(Arguments):
    """Find the lines that match a regular expression in the files under `path`."""

    pattern: str
    path: str = "."
    glob: str | None = Field(None, description="Only files with such a name")


class Find(Arguments):
    """Find the files under `path` whose name or relative path matches a glob."""

    pattern: str
    path: str = "."


def install(app: App) -> None:
    app.tools.add(Tool("grep", Grep, partial(grep, app), "read"), Tool("find", Find, partial(find, app), "read"))


def grep(app: App, use: Use, arguments: Grep) -> Output:
    boundary = app.policy.boundary(use.scope)
    root = boundary.resolve(arguments.path)
    options = [f"--exclude-dir={name}" for name in SKIPPED]
    options += [f"--include={Path(arguments.glob).name}"] if arguments.glob and root.is_dir() else []
    with boundary.open(root) as descriptor:
        # A process of its own can be ended, whatever the pattern. `-r` follows no symlink below the root.
        opened = f"/proc/self/fd/{descriptor}"
        command = ["grep", "-rnHIPZs", "--devices=skip", *options, "-e", arguments.pattern, opened]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, pass_fds=[descriptor], env={"LANG": "C.UTF-8"}
        ) as process:
            timer = threading.Timer(SECONDS, process.kill)
            timer.start()
            with use.ctx.interruptible(process.kill):
                matches = list(islice(_matches(process, opened, root, boundary), MOST + 1))
            timed_out = timer.finished.is_set()
            timer.cancel()
            process.kill()
            complaint = process.communicate()[1].decode(errors="replace").strip()
    if complaint and not matches:
        raise Problem(complaint)
    lines = [f"{_shown(path, boundary)}:{app.secrets.redact(line)[:400]}" for path, line in matches]
    lines += [f"[Stopped after {SECONDS} s]"] if timed_out else []
    return Output(_listing(lines), outside=any(app.policy.is_outside(path) for path, _ in matches))


def _matches(
    process: "subprocess.Popen[bytes]", opened: str, root: Path, boundary: Boundary
) -> Iterator[tuple[Path, str]]:
    for found in process.stdout or ():
        name, _, line = found.decode(errors="replace").rstrip("\r\n").partition("\0")
        path = root / name.removeprefix(opened).lstrip("/")
        # A name with a line break in it arrives in pieces, which say nothing of where the file is.
        if line and name.startswith(opened) and boundary.right(path) != "none":
            yield path, line


def find(app: App, use: Use, arguments: Find) -> str:
    boundary = app.policy.boundary(use.scope)
    root = boundary.resolve(arguments.path)
    # fnmatch's `*` crosses folders, so `**/` adds only the case of no folder at all.
    patterns = {arguments.pattern, arguments.pattern.replace("**/", "")}

    def matches() -> Iterator[str]:
        for folder, folders, files in os.walk(root):
            use.ctx.check()
            inside = (name for name in folders if name not in SKIPPED and boundary.right(Path(folder, name)) != "none")
            folders[:] = sorted(inside)
            above = folder[len(str(root)) :].lstrip("/")
            for name in (*sorted(files), *folders):
                relative = f"{above}/{name}" if above else name
                if any(fnmatch(name, pattern) or fnmatch(relative, pattern) for pattern in patterns):
                    yield _shown(Path(folder, name), boundary)

    with boundary.open(root):
        return _listing(list(islice(matches(), MOST + 1)))


def _shown(path: Path, boundary: Boundary) -> str:
    return str(path.relative_to(boundary.cwd) if path.is_relative_to(boundary.cwd) else path)


def _listing(lines: list[str]) -> str:
    more = [f"[Only the first {MOST} are shown: narrow the search]"] if len(lines) > MOST else []
    return "\n".join(lines[:MOST] + more) or "No matches."
