"""The ways in which a run stops before its end."""

from collections.abc import Mapping

MAX_BACKOFF = 300  # seconds


def backoff(failures: int) -> float:
    """The seconds to wait after this many failures in a row."""
    return float(min(0.5 * 2 ** min(failures - 1, 10), MAX_BACKOFF))


class Suspended(BaseException):
    """The run waits and frees its thread. Not an `Exception`, so that no broad handler swallows it."""

    def __init__(self, until: float | None, awaits: Mapping[str, int], is_date: bool = False) -> None:
        self.until = until
        self.awaits = awaits
        self.is_date = is_date


class Interrupted(BaseException):
    """The run was cancelled, superseded or taken over, or its process is stopping."""


class Retry(Exception):
    """A failure that may pass. Nothing is checkpointed, and the run is tried again later.

    `after` replaces the backoff, and the event `wake_on` cuts it short. A `patient` retry uses up no attempt.
    """

    def __init__(self, reason: str, after: float | None = None, wake_on: str | None = None, patient: bool = False):
        super().__init__(reason)
        self.after = after
        self.wake_on = wake_on
        self.patient = patient


class OutcomeUnknown(Exception):
    """An effect began, and a crash or a clean stop cut it off. It is not run again."""

    CAUSES = CRASH, STOP = "A crash", "A stop or restart of agentd"

    def __init__(self, step: str, stopped: bool = False) -> None:
        super().__init__(step)
        self.cause = self.STOP if stopped else self.CRASH
