"""What a running agentd tells systemd, as sd_notify(3) describes."""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agentd.errors import UserError

WRONG_SETTING = 78  # EX_CONFIG, which the units list in RestartPreventExitStatus


class Manager:
    """Does nothing outside systemd."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for the service.
        self.address = os.environ.pop("NOTIFY_SOCKET", "")
        self.interval = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6 / 6 or 3600
        self.is_ready = False

    def alive(self) -> None:
        self._send("WATCHDOG=1" if self.is_ready else "READY=1\nSTATUS=Running")
        self.is_ready = True

    def wait(self, reason: str) -> None:
        """Wait a second, with the reason in `systemctl status`."""
        self._send(f"STATUS={' '.join(reason.split())}\nEXTEND_TIMEOUT_USEC=60000000")
        time.sleep(1)

    def _send(self, message: str) -> None:
        if self.address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.setblocking(False)  # a manager that does not read must not hold up the caller
                manager.sendto(message.encode(), "\0" + self.address[1:] if self.address[0] == "@" else self.address)


@contextmanager
def no_restart() -> Iterator[None]:
    """A `UserError` in this block ends the process with the status that tells systemd to leave it stopped."""
    try:
        yield
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(WRONG_SETTING)
