"""Every version of the functions, skills and memory files, in a git repository that the sandbox cannot reach.

The repository is bare, and git never looks at the workspace: we read the files and feed them to `git fast-import`.
So no `.git`, attribute, ignore rule, hook or link in the workspace means anything to it.
"""

import fcntl
import hashlib
import json
import os
import re
import stat
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agentd.errors import DiskFull, UserError, explain
from agentd.safety.boundary import PROTECTED_PATHS, Boundary
from agentd.storage import disk
from agentd.storage.files import is_placeholder, sync_path, write_atomically
from agentd.storage.home import FORMAT, Home
from agentd.storage.text import decode

MAX_KEPT_BYTES = 10_000_000  # bytes
NOT_KEPT = b"[Not kept in the history: "
IGNORED = re.compile(r"(?i:\.git)|__pycache__|\.\w{12}\.tmp|\..*\.sw[op]")
BY_OWNER = "Edited by the owner"
CONFIG = "[core]\nbare = true\nfsync = all\nprotectNTFS = false\nquotePath = false\n[gc]\nautoDetach = false\n"
GIT_LOCKS = (
    "HEAD.lock",
    "packed-refs.lock",
    "refs/heads/main.lock",
    "gc.pid",
    "gc.pid.lock",
    "objects/info/commit-graph.lock",
)
NO_ROOM = re.compile(rb"No space left|Out of diskspace|Disk quota exceeded")
CLOCK_TICK = 0.01  # how far a file's time may lag behind the clock

Version = tuple[str, str]  # a file's mode and the id of its content, as git writes them


@dataclass(frozen=True)
class Revision:
    id: str
    at: float
    message: str
    run: str | None  # None if the owner made it


@dataclass(frozen=True)
class Claim:
    """A span of time in which changes are attributed to a run."""

    run: str
    message: str
    name: str  # of the one file or folder that it covers, if it is known
    start: float
    end: float = float("inf")

    def covers(self, name: str, at: float) -> bool:
        return self.start <= at <= self.end and Path(name).is_relative_to(self.name)


class History:
    """Paths are files or folders, absolute or relative to the workspace."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.folder = home.root / "history"
        self.claims = self.folder / "claims"
        self._boundary = Boundary.around(home)
        self._hashed: dict[str, tuple[tuple[int, int], Version]] = {}
        self._settled = 0.0

    def commit(self, message: str, run: str | None = None, paths: Sequence[str | Path] = ()) -> None:
        """Record `paths`, or everything, if it has changed."""
        names = [self._name(path) for path in paths] or PROTECTED_PATHS
        with self._locked() as lock:
            self._record(lock, message, run, self._changes(names))

    @contextmanager
    def claim(self, run: str, message: str, path: str | Path | None = None) -> Iterator[None]:
        """What changes meanwhile will be recorded as this run's. It costs one small file, and outlasts a kill."""
        self.claims.mkdir(parents=True, exist_ok=True)
        name = os.urandom(8).hex()
        with (draft := self.folder / f"{name}.tmp").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            fields = run, message, self._name(path) if path else "", time.time() - CLOCK_TICK
            print(json.dumps(fields), file=file, flush=True)
            draft.rename(self.claims / name)
            try:
                yield
            finally:
                print(json.dumps([time.time()]), file=file)

    def settle(self, path: str | Path | None = None) -> None:
        """Record what has changed, there or anywhere: as a run's if it claimed that moment, else as the owner's."""
        with self._locked() as lock:
            started = time.time() - CLOCK_TICK
            ended = [] if path else [file for file in self.claims.iterdir() if not _is_locked(file)]
            changes = self._changes([self._name(path)] if path else PROTECTED_PATHS)
            claims = list(filter(None, map(_read_claim, self.claims.iterdir()))) if changes else []
            claims.sort(key=lambda claim: (not claim.name, -claim.start))
            authors = defaultdict[Claim | None, list[str]](list)
            for name in changes:
                at = self._changed_at(name)
                authors[next((claim for claim in claims if claim.covers(name, at)), None)].append(name)
            for claim, names in authors.items():
                self._record(lock, claim.message if claim else BY_OWNER, claim.run if claim else None, names)
            for file in ended:
                file.unlink()
            if not path:
                self._settled = started

    def log(self, path: str | Path, limit: int = 20) -> list[Revision]:
        """Newest first, and up to date even when no daemon watches."""
        self.settle(path)
        fields = "%H%n%ct%n%s%n%(trailers:key=Run,valueonly)"
        listed = self._git("log", "-z", f"--max-count={limit}", f"--format={fields}", "main", "--", self._name(path))
        rows = (entry.split("\n", 3) for entry in listed.decode(errors="replace").split("\0") if entry)
        return [Revision(id[:12], float(at), message, run.strip() or None) for id, at, message, run in rows]

    def show(self, revision: str, path: str | Path) -> str:
        """A file as it was."""
        name = self._name(path)
        if not (version := self._tree(self._find(revision), [name]).get(name)):
            raise UserError(f"There was no file {name} in version {revision}.")
        return decode(self._git("cat-file", "blob", version[1])).text

    def diff(self, revision: str, path: str | Path) -> str:
        """What that revision changed."""
        options = "--patch", "--text", "--no-commit-id"
        return self._git("diff-tree", *options, self._find(revision), "--", self._name(path)).decode(errors="replace")

    def restore(self, path: str | Path, revision: str | None = None) -> str:
        """Put back a version, by default the one before, as a new commit. Returns the id of that version."""
        name, newest = self._name(path), self.log(path, 2)
        if not revision and len(newest) < 2:
            raise UserError(f"{name} has no earlier version.")
        revision = self._find(revision or newest[1].id)
        with self._locked() as lock:
            tree = self._tree(revision, [name])
            contents = {file: self._git("cat-file", "blob", id) for file, (_, id) in tree.items()}
            if not contents or contents.get(name, b"").startswith(NOT_KEPT):
                raise UserError(f"Version {revision} has no copy of {name}. Name another version.")
            for file in dict(self._files([name])).keys() - tree.keys():
                self._boundary.resolve(Path(file).parent, write=True).joinpath(Path(file).name).unlink()
            for file, content in contents.items():
                if not content.startswith(NOT_KEPT):
                    self._boundary.write(self.home.workspace / file, content)
                    if tree[file][0] == "100755":
                        with self._boundary.open(self.home.workspace / file) as descriptor:
                            os.fchmod(descriptor, 0o755)
            self._record(lock, f"Roll {name} back to {revision}", None, self._changes([name]))
        return revision

    def pack(self) -> None:
        """Compress the repository if enough has gathered, and let `log` skip the commits to other files."""
        with self._locked() as lock:
            self._git("-c", "gc.auto=500", "gc", "--auto", "--quiet", lock=lock)
            self._write_graph(lock)

    def _write_graph(self, lock: int) -> None:
        self._git("commit-graph", "write", "--reachable", "--changed-paths", lock=lock)

    def _name(self, path: str | Path) -> str:
        name = os.path.relpath(self.home.workspace / path, self.home.workspace)
        if name.split("/")[0] not in PROTECTED_PATHS:
            raise UserError(f"{path} has no history. Only these have: {', '.join(PROTECTED_PATHS)}.")
        return name

    def _find(self, revision: str) -> str:
        if re.fullmatch(r"[0-9a-fA-F]{4,40}", revision):
            with suppress(UserError):
                return self._git("rev-parse", "--verify", f"{revision}^{{commit}}").decode()[:12]
        raise UserError(f"There is no version {revision} in the history.")

    def _tree(self, revision: str, names: Iterable[str]) -> dict[str, Version]:
        entries = os.fsdecode(self._git("ls-tree", "-r", "-z", revision, "--", *names)).split("\0")[:-1]
        return {name: (head[:6], head[-40:]) for head, name in (entry.split("\t", 1) for entry in entries)}

    def _files(self, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if any(map(IGNORED.fullmatch, name.split("/"))):
                continue
            with suppress(OSError):  # gone meanwhile, or closed to us: it is recorded as removed
                status = os.lstat(path := f"{self.home.workspace}/{name}")
                if stat.S_ISDIR(status.st_mode):
                    waiting += [f"{name}/{inner}" for inner in os.listdir(path)]  # noqa: PTH208
                elif not (name in PROTECTED_PATHS and is_placeholder(status)):
                    yield name, status

    def _read(self, name: str) -> tuple[str, bytes] | None:
        """A file's mode and content, or None if it is gone."""
        path = self.home.workspace / name
        try:
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                return None
            if stat.S_ISLNK(status.st_mode):
                raise UserError(f"a link to {path.readlink()}")
            if status.st_size > MAX_KEPT_BYTES:
                raise UserError(f"{status.st_size:,} bytes, changed at {time.ctime(status.st_mtime)}")
            return "100755" if status.st_mode & stat.S_IXUSR else "100644", self._boundary.read(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, UserError) as error:
            return "100644", NOT_KEPT + os.fsencode(explain(error)) + b"]\n"

    def _version(self, name: str, status: os.stat_result) -> Version | None:
        stamp = status.st_ino, status.st_ctime_ns
        if (known := self._hashed.get(name)) and known[0] == stamp:
            return known[1]
        is_at_rest = status.st_ctime < time.time() - 2  # or else it could change again under the same stamp
        if not (found := self._read(name)):
            return None
        version = found[0], hashlib.sha1(b"blob %d\0%s" % (len(found[1]), found[1])).hexdigest()
        if is_at_rest:
            self._hashed[name] = stamp, version
        return version

    def _changes(self, names: Sequence[str]) -> list[str]:
        old = self._tree("main", names)
        new = {name: self._version(name, status) for name, status in self._files(names)}
        for name in old.keys() - new.keys():
            self._hashed.pop(name, None)
        return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))

    def _changed_at(self, name: str) -> float:
        """A removal, or a move of a whole folder, shows only in the time of a folder above."""
        for path in (Path(name), *Path(name).parents):
            with suppress(OSError):
                if (at := (self.home.workspace / path).lstat().st_ctime) >= self._settled:
                    return at
        return time.time()

    def _record(self, lock: int, message: str, run: str | None, names: Sequence[str]) -> None:
        if not names:
            return
        text = " ".join(message.split()) + (f"\n\nRun: {' '.join(run.split())}\n" if run else "\n")
        parts = [_header("agentd" if run else "owner", int(time.time()), text), b"from refs/heads/main^0\n"]
        for name in names:  # in order, so a file that became a folder goes before the folder's content comes
            quoted = b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
            found = self._read(name)
            parts.append(
                b"M %s inline %s\n%s" % (found[0].encode(), quoted, _data(found[1])) if found else b"D %s\n" % quoted
            )
        self._import(lock, b"".join(parts))

    def _import(self, lock: int, commit: bytes) -> None:
        self._git("fast-import", "--quiet", "--done", feed=commit + b"done\n", lock=lock)

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Git inherits this lock, so whoever holds it knows that git's own lock files were left by a kill."""
        self.claims.mkdir(parents=True, exist_ok=True)
        with (self.folder / "writer").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for stale in GIT_LOCKS:
                (self.folder / stale).unlink(missing_ok=True)
            if not (self.folder / "format").exists():
                self._create(lock.fileno())
            yield lock.fileno()

    def _create(self, lock: int) -> None:
        """Unlike `git init`, this can be cut off anywhere and done again."""
        for name in ("objects", "refs"):
            (self.folder / name).mkdir(exist_ok=True)
        write_atomically(self.folder / "HEAD", "ref: refs/heads/main\n")
        write_atomically(self.folder / "config", CONFIG)
        self._import(lock, _header("agentd", 0, "Begin\n"))
        write_atomically(self.folder / "format", f"{FORMAT}\n")

    def _git(self, *arguments: str, feed: bytes = b"", lock: int | None = None) -> bytes:
        # With no HOME and no inherited variables, none of the owner's git settings apply.
        environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(self.folder)}
        environment |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_LITERAL_PATHSPECS": "1"}
        started = time.time()
        done = subprocess.run(
            ["git", *arguments],
            input=feed,
            capture_output=True,
            cwd=self.home.root,
            env=environment,
            pass_fds=() if lock is None else (lock,),
            check=False,
        )
        if done.returncode:
            if NO_ROOM.search(done.stderr) or (lock is not None and disk.fault(self.home)):  # git does not always say
                raise DiskFull(disk.FULL)
            reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise UserError(f"git cannot use the history in {self.folder}: {reason}")
        if lock is not None:
            self._sync_folders(started)
        return done.stdout

    def _sync_folders(self, started: float) -> None:
        """Git syncs its files but not their folders. Sync those that changed since the last time that this finished."""
        mark, objects = self.folder / "synced", self.folder / "objects"
        since = min(mark.stat().st_mtime if mark.exists() else 0, started) - CLOCK_TICK
        for folder in (*objects.iterdir(), objects, self.folder, self.folder / "refs/heads"):
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime >= since:
                    sync_path(folder)
        mark.touch()


def _header(author: str, at: int, message: str) -> bytes:
    return f"commit refs/heads/main\ncommitter {author} <> {at} +0000\n".encode() + _data(os.fsencode(message))


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def _is_locked(file: Path) -> bool:
    with file.open() as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _read_claim(file: Path) -> Claim | None:
    try:
        return Claim(*(field for line in file.read_text().splitlines() for field in json.loads(line)))
    except (ValueError, TypeError):  # cut short by a power cut
        return None
