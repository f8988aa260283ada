"""The sandbox of commands and functions. `service` starts one from a `plan`, and uses the rest.

Its files: `bwrap_args`, `etc`, `homes`, `standing`, `remount`. Its network: `proxy`, `localhost`, `launch`, `forward`.
Package installs: `installs`, `indexes`, `relay`, `certificates`. Speed: `spare`.
Limits and cleanup: `watchdog`, `seccomp`, `reaper`, `orphans`.
"""

from agentd.safety.sandbox.process import Process
from agentd.safety.sandbox.service import PYTHON, Sandbox, Shell, fault, is_bound

__all__ = ["PYTHON", "Process", "Sandbox", "Shell", "fault", "is_bound"]
