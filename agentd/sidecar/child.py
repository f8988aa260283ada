"""The sidecar's end of a sandboxed child. Nothing that comes from it is trusted."""

import os
import select
import signal
import subprocess
import time
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from agentd.safety.boundary import OWN_CODE, Boundary
from agentd.safety.sandbox import Process
from agentd.sidecar.guest import MAX_MESSAGE_BYTES, MAX_PATHS
from agentd.sidecar.models import Error

MAX_PRINTED_BYTES, MAX_KEPT_BYTES = 10_000_000, 64_000


class Fault(Exception):
    """The child broke a limit or the protocol. The function cannot catch this."""


class Killed(Fault):
    """Something else ended it, so its run can go on."""


class Outcome(BaseModel):
    value: Any = None
    error: Error | None = None


class ChildMessage(Outcome):
    """A request, or with no `op` the outcome of a call."""

    op: str | None = None
    key: str = ""
    arguments: dict[str, Any] = {}
    read: Annotated[list[str], Field(max_length=MAX_PATHS)] = []  # files, since the last message
    spawned: bool = False  # a process, which may read anything


class Files:
    """Tracks whether a child has read any file of the workspace or of an opened folder, all of which are untrusted."""

    def __init__(self, boundary: Boundary) -> None:
        self.boundary = boundary
        self.read_outside = False

    def see(self, message: ChildMessage) -> None:
        is_unknown = message.spawned or len(message.read) == MAX_PATHS
        self.read_outside = self.read_outside or is_unknown or any(map(self._is_outside, message.read))

    def _is_outside(self, path: str) -> bool:
        real = Path(os.path.realpath(path))
        return self.boundary.right(real) != "none" and not any(map(real.is_relative_to, OWN_CODE))


class Child:
    def __init__(self, process: Process, files: Files, seconds: float, overtime: str) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process = process
        self.files = files
        self.output = b""  # the newest part
        self._input, self._requests, self._prints = (
            p.fileno() for p in (process.stdin, process.stdout, process.stderr)
        )
        self._deadline = time.monotonic() + seconds
        self._overtime = overtime
        self._printed = 0
        self._received, self._unsent = bytearray(), memoryview(b"")
        self._poll = select.poll()
        os.set_blocking(self._input, False)
        for descriptor in (self._requests, self._prints):
            self._poll.register(descriptor, select.POLLIN)

    def exchange(self, sent: object) -> ChildMessage:
        """Send one line, and wait for the next."""
        self._unsent = memoryview(to_json(sent) + b"\n")
        self._poll.register(self._input, select.POLLOUT)
        while not self._received.endswith(b"\n"):
            if (left := self._deadline - time.monotonic()) <= 0:
                raise Fault(self._overtime)
            ready = dict(self._poll.poll(min(left, 3600) * 1000))
            if self._prints in ready:  # first, so that what was printed before a request is here before it
                self._read_prints()
            elif self._requests in ready:
                self._read_request()
            elif self._input in ready:
                self._write()
        line, self._received = self._received, bytearray()
        try:
            message = ChildMessage.model_validate_json(line)
        except ValidationError as error:
            raise Fault(f"It sent what the sidecar cannot read: {error.errors()[0]['msg']}.") from None
        self.files.see(message)
        return message

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._poll.unregister(self._input)

    def _read_prints(self) -> None:
        if not (chunk := os.read(self._prints, 65536)):
            self._poll.unregister(self._prints)
        self.output = (self.output + chunk)[-MAX_KEPT_BYTES:]
        self._printed += len(chunk)
        if self._printed > MAX_PRINTED_BYTES:
            raise Fault(f"It printed more than {MAX_PRINTED_BYTES // 10**6} MB of output.")

    def _read_request(self) -> None:
        if not (chunk := os.read(self._requests, 65536)):
            raise self._ending()
        self._received += chunk
        if len(self._received) > 2 * MAX_MESSAGE_BYTES:
            raise Fault(f"It sent more than {MAX_MESSAGE_BYTES // 10**6} MB at once.")

    def _ending(self) -> Fault:
        try:
            code = self.process.wait(max(self._deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            return Fault(self._overtime)
        if self.process.stop_reason:
            kind = Killed if self.process.watch.may_resume else Fault
            return kind(f"It was stopped because {self.process.stop_reason}")
        number = -code if code < 0 else code - 128  # bubblewrap reports a signal as a shell does
        if number in (signal.SIGKILL, signal.SIGTERM):
            return Killed("Its process was killed, perhaps for lack of memory.")
        how = f"crashed ({signal.strsignal(number)})" if 0 < number < 32 else f"exited with code {code}"
        return Fault(f"Its process {how}. {self.output[-500:].decode(errors='replace')}".strip())
