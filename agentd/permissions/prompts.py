"""What the model is told about secrets."""

from agentd.loop.scope import Scope
from agentd.safety.secrets import Secrets


def secrets_section(secrets: Secrets, scope: Scope) -> str:
    grants = secrets.grants().items() if scope.private else ()
    listed = "; ".join(f"{name} to {', '.join(holders)}" for name, holders in grants if holders)
    return listed and f"Granted: {listed}. A program gets its own as variables, if the command runs nothing else."
