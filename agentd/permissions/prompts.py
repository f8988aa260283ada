"""What the model is told about secrets."""

from agentd.loop.scope import Scope
from agentd.safety.secrets import Secrets

HOW_TO_USE = {
    "command:": "A program gets its own as variables, if the command runs nothing else.",
    "host:": "A host's is no variable: write {secret:NAME} in the browser, or in `ctx.fetch`'s address or headers.",
}


def secrets_section(secrets: Secrets, scope: Scope) -> str:
    grants = secrets.grants().items() if scope.private else ()
    listed = "; ".join(f"{name} to {', '.join(holders)}" for name, holders in grants if holders)
    uses = (text for kind, text in HOW_TO_USE.items() if f" {kind}" in listed)
    return listed and " ".join([f"Granted: {listed}.", *uses])
