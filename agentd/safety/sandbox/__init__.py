"""The sandbox of commands and functions. `service` starts one, and uses the rest.

Its files: `bwrap_args`, `etc`, `homes`. Its network: `proxy`, `localhost`, `launch`, `forward`. Package installs:
`installs`, `indexes`, `relay`, `certificates`. Limits and cleanup: `watchdog`, `reaper`, `orphans`. Speed: `spare`.
"""

from agentd.safety.sandbox.process import Process
from agentd.safety.sandbox.service import PYTHON, Sandbox, Shell, fault, is_bound

__all__ = ["PYTHON", "Process", "Sandbox", "Shell", "fault", "is_bound"]
