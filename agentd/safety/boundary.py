"""Which files tools may touch. The file tools and the sandbox obey the same table."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agentd.errors import UserError
from agentd.storage.files import replace_in
from agentd.storage.home import PACKAGE, Home

Right = Literal["write", "read", "none"]
# The files of the workspace that decide how the agent behaves from one day to the next.
PROTECTED_PATHS = ("functions", "skills", "memory", "MEMORY.md", "SOUL.md", "USER.md", "IDENTITY.md")
PERSONAL_PATHS = ("memory", "MEMORY.md", "USER.md")  # which a group without the owner's memory must not see
SYSTEM_FOLDERS = ("proc", "sys", "dev", "run", "etc")
MAX_FILE_BYTES = 50_000_000  # for a file that is read whole
CLOSED = "is outside the folders open to you"
OWN_CODE = (PACKAGE.resolve(), Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())


@dataclass(frozen=True)
class Boundary:
    cwd: Path
    workspace: Path
    rights: dict[Path, Right]  # the nearest folder above a path decides
    outputs: Path

    @classmethod
    def around(
        cls, home: Home, folders: Iterable[Path] = (), cwd: Path | None = None, private: bool = True
    ) -> "Boundary":
        if cwd and cwd != cwd.resolve():
            raise UserError(f"{cwd} has become a symlink, so it is no longer open. Give the folder's real path.")
        closed = list(filter(None, (home.root, home.local_elsewhere)))
        opened = [path for path in (*folders, *([cwd] if cwd else [])) if not any(map(path.is_relative_to, closed))]
        rights: dict[Path, Right] = dict.fromkeys(map(check_folder, opened), "write")
        if opened and any((own := Path.home().resolve()).is_relative_to(folder) for folder in opened):
            rights = rights | _without_dotfiles(own) | {folder: "write" for folder in opened if own in folder.parents}
        # An opened folder may hold agentd's own code or home, which stay out of reach all the same.
        rights |= dict.fromkeys(OWN_CODE, "read")
        rights |= dict.fromkeys(closed, "none")
        rights |= {home.workspace: "write", home.outputs: "read" if private else "none"}
        rights |= {home.workspace / name: "none" for name in PERSONAL_PATHS if not private}
        return cls(cwd or home.workspace, home.workspace, rights, home.outputs)

    def right(self, real: Path) -> Right:
        above = [folder for folder in self.rights if real.parts[: len(folder.parts)] == folder.parts]
        return self.rights[max(above, key=lambda folder: len(folder.parts))] if above else "none"

    def is_protected(self, real: Path) -> bool:
        return is_protected(self.workspace, real)

    def resolve(self, path: str | Path, write: bool = False) -> Path:
        """The real path, with `~`, `..` and symlinks followed, if it is inside."""
        real = Path(os.path.realpath(self.cwd / os.path.expanduser(path)))  # noqa: PTH111
        # A group cannot look through other chats' long results, but can read its own: their names cannot be guessed.
        right = "read" if real.is_relative_to(self.outputs) and real.is_file() else self.right(real)
        if right == "none":
            raise UserError(f"{path} {CLOSED}. If you need it, ask the owner for `/allow FOLDER`, with its full path.")
        if write and right != "write":
            raise UserError(f"{path} is read-only.")
        return real

    @contextmanager
    def open(self, real: Path) -> Iterator[int]:
        """A descriptor for reading a file or a folder that `resolve` returned."""
        with open_folder(real.parent) as folder:
            descriptor = os.open(real.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            if stat.S_IFMT(os.fstat(descriptor).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                raise UserError(f"{real} is neither a file nor a folder.")
            yield descriptor
        finally:
            os.close(descriptor)

    def read(self, real: Path) -> bytes:
        with self.open(real) as descriptor, os.fdopen(descriptor, "rb", closefd=False) as file:
            if os.fstat(descriptor).st_size > MAX_FILE_BYTES:
                raise UserError(f"{real} is larger than {MAX_FILE_BYTES // 10**6} MB. Use a command on it.")
            return file.read()

    def write(self, real: Path, content: bytes) -> None:
        with open_folder(real.parent, create=True) as folder:
            mode = 0o644
            with suppress(FileNotFoundError):
                mode = stat.S_IMODE(os.stat(real.name, dir_fd=folder).st_mode)
            replace_in(folder, real.name, content, mode)


def is_protected(workspace: Path, real: Path) -> bool:
    places = (f"{workspace}/{name}" for name in PROTECTED_PATHS)  # as text, since every write asks several times
    resolved = (os.path.realpath(place) if os.path.islink(place) else place for place in places)  # noqa: PTH114
    return any(f"{real}/".startswith(f"{place.rstrip('/')}/") for place in resolved)


def check_folder(real: Path) -> Path:
    if real == Path("/") or (real.parts[1] in SYSTEM_FOLDERS and not real.is_relative_to("/run/media")):
        raise UserError(f"{real} cannot be opened: it holds the machine's keys, sockets or processes.")
    return real


def _without_dotfiles(own: Path) -> dict[Path, Right]:
    """The owner's home folder. Its dotfiles hold keys, and a new one, or a file in `bin`, could run unsandboxed."""
    entries = [entry for entry in own.iterdir() if not entry.is_symlink()]
    rights: dict[Path, Right] = {entry: "write" for entry in entries if entry.is_dir() and entry.name != "bin"}
    return {own: "read", **rights, **{entry: "none" for entry in entries if entry.name.startswith(".")}}


@contextmanager
def open_folder(real: Path, create: bool = False) -> Iterator[int]:
    """Opened a part at a time, so that a symlink swapped in after the check leads nowhere."""
    descriptor = os.open("/", os.O_PATH)
    try:
        for part in real.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            above = descriptor
            descriptor = os.open(part, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
            os.close(above)
        if create:  # syncing a folder takes a descriptor that can read it
            above = descriptor
            descriptor = os.open(".", os.O_RDONLY, dir_fd=above)
            os.close(above)
        yield descriptor
    finally:
        os.close(descriptor)
