"""/preview and /packages, which the CLI offers too."""

from agentd.errors import UserError
from agentd.safety.sandbox import PYTHON, Sandbox

QUICK_TIMEOUT = 0.1


def preview(sandbox: Sandbox, conversation: str, port: str) -> str:
    if not port.isdecimal() or not 0 < int(port) < 2**16:
        raise UserError("Give the port that the server listens on, such as /preview 3000.")
    address = sandbox.localhosts.preview(conversation, int(port), PYTHON)
    return (
        f"Open {address} on the machine that agentd runs on. It closes when this conversation's commands have ended. "
        "Treat it as a stranger's site: its pages can reach the internet from your browser."
    )


def packages(sandbox: Sandbox, action: str) -> str:
    if action == "clear":
        return f"Removed what commands had installed, which freed {_megabytes(sandbox.homes.clear())}."
    if action:
        raise UserError("Send /packages to see their size, or /packages clear to remove them.")
    return f"What commands have installed takes {_megabytes(sandbox.homes.size())}. /packages clear removes it."


def details(sandbox: Sandbox) -> dict[str, str]:
    size = sandbox.homes.size(QUICK_TIMEOUT)
    return {"packages": f"{_megabytes(size)} (`agentd sandbox clear` removes them)" if size >= 50_000 else ""}


def _megabytes(size: int) -> str:
    return f"{size / 10**6:,.1f} MB"
