"""What an update has to do and how far it has come, in a file that outlives any process."""

import fcntl
import json
import os
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Literal

from agentd.errors import UserError

COMMAND_TIMEOUT = 1800
Phase = Literal["fetching", "backing up", "installing", "starting", "restoring", "restarting", "done"]


@dataclass
class Plan:
    folder: str
    home: str
    local: str
    origin: dict[str, Any]  # as in direct_url.json
    packages: str  # the environment's site-packages
    scripts: str  # and its bin
    uv: str
    extras: list[str]
    is_service: bool
    was_running: bool
    conversation: str = ""  # that asked, if a chat did
    route: str = ""
    id: str = ""
    phase: Phase = "fetching"
    was_healthy: bool = False
    has_started: bool = False  # the new version may have changed the data
    checkout: str = ""  # a git checkout to move from the commit `old` to `new`
    old: str = ""
    new: str = ""
    failure: str = ""
    outcome: str = ""

    @classmethod
    def load(cls, folder: Path) -> "Plan":
        return cls(**json.loads((folder / "plan.json").read_text()))

    def path(self, name: str) -> Path:
        return Path(self.folder, name)

    def enter(self, phase: Phase) -> None:
        self.phase = phase
        write(self.path("plan.json"), json.dumps(asdict(self)))


def write(path: Path, text: str) -> None:
    """Atomically. `storage.files` is not used, because it imports libraries."""
    with (draft := path.with_suffix(".tmp")).open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def try_lock(folder: Path) -> IO[str] | None:
    """None while an updater is alive. The lock lasts until every process that inherited it has closed it."""
    lock = (folder / "lock").open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def run(what: str, *command: str | Path, input: str = "") -> str:
    """The command's output. `what` names it in an error."""
    env = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1"}
    try:
        done = subprocess.run(
            command, input=input, env=env, capture_output=True, text=True, errors="replace", timeout=COMMAND_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"{what} took more than {COMMAND_TIMEOUT // 60} minutes.") from None
    if done.returncode:
        raise UserError(f"{what} failed: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout.strip()
