"""grep and find."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import Field

from agentd.errors import UserError, explain
from agentd.loop.outputs import DOCUMENT_STARTS
from agentd.loop.tools import Arguments, Tool, ToolContext
from agentd.safety.boundary import Boundary
from agentd.safety.policy import Policy
from agentd.safety.secrets import Secrets
from agentd.storage.text import NOT_TEXT, decode

MAX_MATCHES = 200
MAX_NAMED = 20
GREP_TIMEOUT = 30
SKIPPED = (".git", "node_modules", "__pycache__", ".venv")


class Grep(Arguments):
    """Search files for a regular expression."""

    pattern: str
    path: str = "."
    glob: str | None = Field(None, description="Of file names")


class Find(Arguments):
    """Find files by a glob on name or relative path."""

    pattern: str
    path: str = "."


@dataclass(frozen=True)
class SearchTools:
    policy: Policy
    secrets: Secrets

    def tools(self) -> list[Tool[Any]]:
        return [Tool("grep", Grep, self.grep, "read"), Tool("find", Find, self.find, "read")]

    def grep(self, context: ToolContext, arguments: Grep) -> str:
        boundary = self.policy.boundary(context.scope)
        root = boundary.resolve(arguments.path)
        options = [f"--exclude-dir={name}" for name in SKIPPED]
        options += [f"--include={Path(arguments.glob).name}"] if arguments.glob and root.is_dir() else []
        search = _Search(context, boundary, root)
        with boundary.open(root) as descriptor:
            if root.is_file() and _is_binary(descriptor):
                raise UserError(f"{arguments.path} was not searched. {NOT_TEXT} If it is a document, `read` shows it.")
            # Files with a line that is not UTF-8 are searched one by one, after decoding.
            not_utf8 = {path for path, _ in search.run(descriptor, [*options, "-vxc", "-m1", "-e", ".*"], skip=b"0")}
            with closing(search.run(descriptor, [*options, "-nIP", "-e", arguments.pattern])) as found:
                matches = list(islice((match for match in found if match[0] not in not_utf8), MAX_MATCHES + 1))
        notes, documents = [], []
        for path in sorted(not_utf8):
            if len(matches) > MAX_MATCHES or search.timed_out:
                break
            try:
                if _is_document(boundary, path):
                    documents.append(_shown(path, boundary))
                    continue
                lines_found, encoding = search.run_decoded(path, arguments.pattern)
            except (UserError, OSError) as error:
                notes.append((path, f"was not searched. {explain(error)}"))
                continue
            matches += [(path, line) for line in lines_found]
            notes += [(path, f"was read as {encoding}")] if lines_found else []
        lines = [f"{_shown(path, boundary)}:{self.secrets.redact(line)[:400]}" for path, line in matches]
        remarks = [f"[{_shown(path, boundary)} {note}]" for path, note in notes[:MAX_MATCHES]]
        if documents:
            more = f" and {len(documents) - MAX_NAMED} more" if documents[MAX_NAMED:] else ""
            names = ", ".join(documents[:MAX_NAMED]) + more
            remarks.append(f"[Documents and archives were not searched: {names}. `read` shows a document.]")
        remarks += [f"[Stopped after {GREP_TIMEOUT} s]"] if search.timed_out else []
        return "\n".join([_listing(lines), *remarks])

    def find(self, context: ToolContext, arguments: Find) -> str:
        boundary = self.policy.boundary(context.scope)
        root = boundary.resolve(arguments.path)
        # fnmatch's `*` crosses folders, so `**/` adds only the case of no folder at all.
        patterns = {arguments.pattern, arguments.pattern.replace("**/", "")}

        def matches() -> Iterator[str]:
            for folder, folders, files in os.walk(root):
                context.ctx.check()
                inside = (
                    name for name in folders if name not in SKIPPED and boundary.right(Path(folder, name)) != "none"
                )
                folders[:] = sorted(inside)
                above = folder[len(str(root)) :].lstrip("/")
                for name in (*sorted(files), *folders):
                    relative = f"{above}/{name}" if above else name
                    if any(fnmatch(name, pattern) or fnmatch(relative, pattern) for pattern in patterns):
                        yield _shown(Path(folder, name), boundary)

        with boundary.open(root):
            return _listing(list(islice(matches(), MAX_MATCHES + 1)))


class _Search:
    """Runs `grep` under one deadline. Unlike `re`, a process can be killed if the pattern is slow."""

    def __init__(self, context: ToolContext, boundary: Boundary, root: Path) -> None:
        self.context = context
        self.boundary = boundary
        self.root = root
        self.deadline = time.monotonic() + GREP_TIMEOUT

    @property
    def timed_out(self) -> bool:
        return time.monotonic() >= self.deadline

    def run(self, descriptor: int, options: list[str], skip: bytes = b"") -> Generator[tuple[Path, str], None, None]:
        """Each line of output, with its file, unless it equals `skip`. `-r` follows no symlink below the root."""
        opened, has_found = f"/proc/self/fd/{descriptor}", False
        command = ["grep", "-rHZs", "--devices=skip", *options, opened]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, pass_fds=[descriptor], env={"LANG": "C.UTF-8"}
        ) as process:
            timer = threading.Timer(self.deadline - time.monotonic(), process.kill)
            timer.start()
            try:
                with self.context.ctx.interruptible(process.kill):
                    for found in process.stdout or ():
                        name, _, line = found.rstrip(b"\r\n").partition(b"\0")
                        # A name with a line break in it arrives in pieces, which say nothing of where the file is.
                        if line in (b"", skip) or not name.startswith(opened.encode()):
                            continue
                        path = self.root / os.fsdecode(name).removeprefix(opened).lstrip("/")
                        if self.boundary.right(path) != "none":
                            has_found = True
                            yield path, line.decode(errors="replace")
            finally:
                timer.cancel()
                process.kill()
            error = process.communicate()[1].decode(errors="replace").strip()
        if error and not has_found:
            raise UserError(error)

    def run_decoded(self, path: Path, pattern: str) -> tuple[list[str], str]:
        """The matching lines of one file, and its encoding."""
        with self.boundary.open(path) as descriptor:
            if _is_binary(descriptor):
                return [], ""
        decoded = decode(self.boundary.read(path))
        with tempfile.TemporaryFile() as copy:
            copy.write(decoded.text.replace("\r\n", "\n").encode())
            copy.flush()
            with closing(self.run(copy.fileno(), ["-naP", "-e", pattern])) as found:
                return [line for _, line in islice(found, MAX_MATCHES + 1)], decoded.encoding


def _is_binary(descriptor: int) -> bool:
    return decode(os.pread(descriptor, 8192, 0), whole=False).is_binary


def _is_document(boundary: Boundary, path: Path) -> bool:
    with boundary.open(path) as descriptor:
        return os.pread(descriptor, 8, 0).startswith(DOCUMENT_STARTS)


def _shown(path: Path, boundary: Boundary) -> str:
    shown = path.relative_to(boundary.cwd) if path.is_relative_to(boundary.cwd) else path
    return os.fsencode(shown).decode(errors="replace")


def _listing(lines: list[str]) -> str:
    more = [f"[Only the first {MAX_MATCHES} are shown: narrow the search]"] if len(lines) > MAX_MATCHES else []
    return "\n".join(lines[:MAX_MATCHES] + more) or "No matches."
