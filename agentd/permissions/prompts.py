"""What the owner and the model are told about approvals and secrets."""

from agentd.durable import Batch, Context
from agentd.llm.entries import UserEntry
from agentd.loop.feature import TurnHooks
from agentd.loop.models import Button
from agentd.loop.scope import Opening, Scope
from agentd.loop.store.chats import Chats
from agentd.safety.models import ApprovalRequest
from agentd.safety.policy import Policy
from agentd.safety.secrets import Secrets


class PermissionHooks(TurnHooks):
    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def on_open(self, ctx: Context, opening: Opening) -> None:
        """Mention the pending approvals, so that the model can answer the owner's questions about them."""
        if any(entry.sender == "owner" for entry in opening.entries):
            for request in self.policy.approvals.pending(opening.scope.chat):
                text = f"Job {request.run} waits for the owner to send /approve {request.id} or /deny {request.id}."
                opening.entries.insert(0, UserEntry(text=f"<notes>{text}</notes>"))

    def on_stop(self, conversation: str, tx: Batch) -> None:
        self.policy.grants.end(tx, f"chat:{conversation}")


def post_request(chats: Chats, tx: Batch, request: ApprovalRequest) -> None:
    access, buttons = request.access, [Button(label=label, command=to) for label, to in request.choices.items()]
    chats.say(tx, access.chat, request.text, access.route, outside=access.exposed, buttons=buttons, id=request.id)


def secrets_section(secrets: Secrets, scope: Scope) -> str:
    grants = secrets.grants().items() if scope.private else ()
    listed = "; ".join(f"{name} to {', '.join(holders)}" for name, holders in grants if holders)
    return listed and f"Granted: {listed}. A program gets its own as variables, if the command runs nothing else."
