"""One sandboxed Chromium with its driver."""

import json
import logging
import os
import re
import select
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from agentd.browser import program
from agentd.browser.models import Reply
from agentd.durable import Context
from agentd.errors import UserError
from agentd.safety.sandbox import Process, Sandbox
from agentd.safety.sandbox.bare import start_bare
from agentd.safety.sandbox.etc import BROWSER_POLICIES, ETC
from agentd.storage.network import own_certificates

REPLY_TIMEOUT = 60
IDLE_TIMEOUT = 600
CHECK_INTERVAL = 0.5
MAX_REPLY_BYTES = 100_000_000
AFTER_FAILURE = (
    "It was closed, and the action's outcome is unknown. Open the page again, and check before you repeat it."
)

log = logging.getLogger(__name__)


@contextmanager
def _logged() -> Iterator[IO[bytes]]:
    """A file for the driver's errors, the end of which goes to the log."""
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(max(0, file.seek(0, os.SEEK_END) - 2000))
        if text := file.read().decode(errors="replace").strip():
            log.warning("The browser's driver said: %s", text)


@contextmanager
def _policy() -> Iterator[dict[Path, Path]]:
    """Files for the sandbox that make Chromium trust the owner's authorities. It ignores the usual variables."""
    certificates = re.findall(r"BEGIN CERTIFICATE-----([^-]+)", own_certificates())
    policy = {
        "CACertificates": ["".join(each.split()) for each in certificates],
        "AlternateErrorPagesEnabled": False,  # or a bad certificate makes it ask Google whether the network works
    }
    with tempfile.NamedTemporaryFile("w", prefix="agentd-browser-") as file:
        json.dump(policy, file)
        file.flush()
        yield {ETC / name: Path(file.name) for name in BROWSER_POLICIES}


class Chromium:
    def __init__(self, sandbox: Sandbox, is_granted: Callable[[str], bool], is_wanted: Callable[[], bool]) -> None:
        self.used_at = time.monotonic()
        self._closing = threading.Event()
        command = [sys.executable, "-I", "-m", "agentd.browser.guest.main", program.require()]
        started: Future[Process] = Future()

        def keep() -> None:
            """A sandbox dies with the thread that started it, so each has a thread of its own."""
            try:
                with (
                    _logged() as errors,
                    _policy() as files,
                    start_bare(sandbox, command, is_granted, errors, files) as child,
                ):
                    started.set_result(child)
                    while not self._closing.wait(CHECK_INTERVAL) and child.poll() is None:
                        if time.monotonic() - self.used_at > IDLE_TIMEOUT or not is_wanted():
                            break
            except Exception as error:
                if not started.done():
                    started.set_exception(error)
            finally:
                self._closing.set()

        self._thread = threading.Thread(target=keep, name="browser", daemon=True)
        self._thread.start()
        self.process = started.result()
        assert self.process.proxy
        self.proxy = self.process.proxy

    @property
    def is_running(self) -> bool:
        return not self._closing.is_set() and self.process.poll() is None

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def ask(self, ctx: Context, order: dict[str, Any]) -> Reply:
        self.used_at = time.monotonic()
        self.proxy.refused.clear()
        self.proxy.denials.clear()
        try:
            with ctx.interruptible(self.process.kill):
                reply = Reply.model_validate_json(self._exchange(json.dumps(order).encode() + b"\n"))
            if "crashed" in reply.error and not reply.view:
                raise EOFError
            return reply
        except TimeoutError:
            self.close()
            raise UserError(f"The page hung, and the browser with it. {AFTER_FAILURE}") from None
        except (OSError, EOFError, ValueError, ValidationError):
            self.close()
            reason = self.process.stop_reason  # which ends its sentence
            cause = f"was stopped because {reason}" if reason else "crashed; `agentd logs` may say why."
            raise UserError(f"The browser {cause} {AFTER_FAILURE}") from None

    def _exchange(self, line: bytes) -> bytearray:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):  # the reading below reports it
            self.process.stdin.write(line)
            self.process.stdin.flush()
        deadline, received, output = time.monotonic() + REPLY_TIMEOUT, bytearray(), select.poll()
        output.register(self.process.stdout, select.POLLIN)
        while not received.endswith(b"\n"):
            if not output.poll(max(0, deadline - time.monotonic()) * 1000):
                raise TimeoutError
            if not (chunk := os.read(self.process.stdout.fileno(), 1 << 20)) or len(received) > MAX_REPLY_BYTES:
                raise EOFError
            received += chunk
        return received
