"""Where everything lives. Standard library only, so that quick commands stay quick."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from agentd.errors import UserError
from agentd.storage.files import write_atomically

FORMAT = 2
REPLACED = "replaced-"  # begins the name of a folder that keeps what a restore or a migration replaced
PACKAGE = Path(__file__).parents[1]
# A wheel carries the starter files inside the package; a checkout has them at its top level.
STARTER = PACKAGE / "starter" if (PACKAGE / "starter").is_dir() else PACKAGE.parent


@dataclass(frozen=True)
class Home:
    root: Path
    local_elsewhere: Path | None = None

    @classmethod
    def find(cls) -> "Home":
        root, local = os.environ.get("AGENTD_HOME") or "~/.agentd", os.environ.get("AGENTD_LOCAL_DIR")
        return cls(Path(root).expanduser().resolve(), Path(local).expanduser().resolve() if local else None)

    @property
    def format(self) -> Path:
        return self.root / "format"

    @property
    def config(self) -> Path:
        return self.root / "config.toml"

    @property
    def settings_changed(self) -> Path:
        """Rewritten by `/set` and `agentd set`, so that running processes load the settings again."""
        return self.root / "settings-changed"

    @property
    def secrets(self) -> Path:
        return self.root / "secrets.json"

    @property
    def token(self) -> Path:
        """The HTTP token, unless the settings give one."""
        return self.root / "token"

    @cached_property
    def workspace(self) -> Path:
        return self.root / "workspace"

    @cached_property
    def outputs(self) -> Path:
        """The full text of long tool results. Tools can read it but not change it."""
        return self.root / "outputs"

    @cached_property
    def outside(self) -> Path:
        """The part of `outputs` that holds outside text."""
        return self.outputs / "outside"

    @property
    def inbox(self) -> Path:
        """Where files that people send arrive."""
        return self.workspace / "inbox"

    @cached_property
    def local(self) -> Path:
        """What belongs to this machine alone, even when the rest of the home is shared."""
        return self.local_elsewhere or self.root / "local"

    @property
    def lock(self) -> Path:
        return self.local / "daemon.lock"

    @property
    def pid(self) -> Path:
        return self.local / "daemon.pid"

    @property
    def address(self) -> Path:
        """JSON with the `url` and `token` of this machine's gateway, written once it listens."""
        return self.local / "gateway.json"

    @property
    def update(self) -> Path:
        """The state of the last update, and the backup from before it."""
        return self.local / "update"

    @property
    def log(self) -> Path:
        return self.local / "agentd.log"

    def conversation(self, name: str) -> Path:
        return self.root / "conversations" / quote(name, safe="").replace(".", "%2E")

    def exists(self) -> bool:
        return self.format.exists()

    def has_token(self) -> bool:
        """An editor that empties a file may leave a line break or a byte order mark in it."""
        return self.token.exists() and bool(self.token.read_bytes().strip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff"))

    def create(self) -> None:
        """Make whatever is missing. Starter files are copied once, so a deleted one stays deleted."""
        is_new = not self.exists()
        if not is_new:
            check_format(self.format.read_text(errors="replace"), str(self.root))
        for folder in (self.root, self.local, self.outputs, self.outside, self.workspace):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.has_token():
            write_atomically(self.token, os.urandom(24).hex())
        if is_new:
            shutil.copytree(STARTER / "workspace", self.workspace, copy_function=_copy_if_missing, dirs_exist_ok=True)
            _copy_if_missing(STARTER / "MEMORY.md", self.workspace / "MEMORY.md")
            write_atomically(self.format, f"{FORMAT}\n")


def check_format(stamp: str, where: str) -> None:
    """An older format passes, since it is migrated."""
    stamp = stamp.strip("\ufeff \r\n")
    if not stamp.isdecimal() or int(stamp) < 1:
        raise UserError(f"{where} has a damaged `format` ({stamp[:20]!r}). Set it to 1, and start again.")
    if int(stamp) > FORMAT:
        raise UserError(f"{where} holds data of format {stamp}, but this agentd reads {FORMAT}. Upgrade agentd.")


def _copy_if_missing(source: Path | str, target: Path | str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)
