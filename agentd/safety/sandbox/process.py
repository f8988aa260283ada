"""A command that the sandbox started."""

import os
import select
import signal
import subprocess
from contextlib import suppress

from agentd.safety.autorun_guard import Snapshot
from agentd.safety.sandbox.proxy import Proxy
from agentd.safety.sandbox.watchdog import Watch


class Process(subprocess.Popen[bytes]):
    proxy: Proxy | None = None
    is_sandboxed = True
    bypasses_proxy = False  # it has the network, and no proxy sees what it does there
    watch: Watch
    snapshot: Snapshot  # once it has ended, this names the changes that were set aside

    @property
    def stop_reason(self) -> str:
        """The limit that it was stopped at, if any, worded to follow "because"."""
        return self.watch.reason

    @property
    def used_network(self) -> bool:
        return self.bypasses_proxy or bool(self.proxy and self.proxy.was_used)

    @property
    def refused(self) -> list[str]:
        """The hosts that it could not reach without a grant."""
        return list(self.proxy.refused) if self.proxy else []

    def feed(self, text: bytes) -> None:
        """Write all of its input."""
        assert self.stdin
        with suppress(BrokenPipeError), self.stdin:
            self.stdin.write(text)

    def wait_promptly(self, timeout: float) -> int:
        """`wait` sleeps between its looks when it has a timeout. Here the kernel reports a quick end at once."""
        # Many builds of Python, such as older ones from uv, have no `pidfd_open`.
        with suppress(OSError, AttributeError), os.fdopen(os.pidfd_open(self.pid), "rb", buffering=0) as handle:
            watched = select.poll()
            watched.register(handle)
            watched.poll(min(timeout, 0.1) * 1000)
        return self.wait(timeout)

    def kill(self) -> None:
        """End it and all that it started."""
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL if self.is_sandboxed else signal.SIGTERM)
