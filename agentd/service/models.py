"""The service's own kinds of run."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from agentd.durable import Kind


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warning", "failed"]
    text: str


class ProbeInput(BaseModel):
    model: bool  # whether to call the model too


# With no input a probe only shows that its queue works. With one it reports on the process that runs it.
PROBE: Kind[ProbeInput | None, list[Finding]] = Kind("probe", ProbeInput | None, list[Finding], quiet=True, attempts=1)
# The engine starts it, with the seconds by which the clock went back.
CLOCK_CORRECTION = Kind("clock", float, type(None), queue="gateway", quiet=True)
