"""/approve, /deny, /allow, /grants and /revoke."""

import re
from dataclasses import dataclass

from agentd.errors import UserError
from agentd.loop.feature import Command, CommandContext
from agentd.loop.store.chats import Chats
from agentd.safety.approvals import Extent
from agentd.safety.models import ALWAYS, ApprovalRequest, Grant
from agentd.safety.policy import Policy
from agentd.safety.quoting import span

EXTENTS: dict[str, Extent] = {"": "once", "once": "once", "always": "always"}
EXTENTS |= dict.fromkeys(("chat", "conversation", "goal", "function"), "chat")


@dataclass(frozen=True)
class PermissionCommands:
    policy: Policy
    chats: Chats

    def commands(self) -> list[Command]:
        return [
            Command("approve", "Approve what waits: /approve [ID] [chat or always]", self.approve),
            Command("deny", "Refuse it: /deny [ID] [REASON]", self.deny),
            Command("allow", "Open a folder or a host to the agent: /allow PATH_OR_HOST", self.allow),
            Command("grants", "List what you have allowed", self.list_grants),
            Command("revoke", "Take a grant back: /revoke ID_OR_SUBJECT", self.revoke),
        ]

    def approve(self, command: CommandContext) -> str:
        request, rest = self._find_request(command)
        if not (extent := EXTENTS.get(rest.lower())):
            raise UserError("Say /approve ID, /approve ID chat or /approve ID always.")
        if not (grants := self.policy.approvals.approve(command.tx, request, extent)):
            return "Approved."
        holder = min(grant.holder for grant in grants).partition(":")[0]
        extent_text = "from now on" if holder == ALWAYS else f"for this {holder}"
        return f"Approved {extent_text}. /grants lists what you have allowed."

    def deny(self, command: CommandContext) -> str:
        self.policy.approvals.deny(command.tx, *self._find_request(command))
        return "Denied."

    def _find_request(self, command: CommandContext) -> tuple[ApprovalRequest, str]:
        """The request that a command answers, and the rest of the command."""
        approvals = self.policy.approvals
        if named := re.fullmatch(r"([0-9a-f]{8})\b\s*(.*)", command.argument, re.IGNORECASE | re.DOTALL):
            return approvals.find(named[1]), named[2]
        waiting = approvals.pending(command.conversation) or approvals.pending()
        if len(waiting) > 1:
            raise UserError(f"Several approvals are waiting. Name one: {', '.join(request.id for request in waiting)}.")
        if not waiting:
            raise UserError("Nothing is waiting for approval.")
        request = waiting[0]
        if not self._could_have_read(command, request):
            raise UserError(
                f"That does not count, since request {request.id} had not reached you when you sent it. Read it in "
                f"{span(request.access.chat)}, then send /approve {request.id} or /deny {request.id}."
            )
        return request, command.argument

    def _could_have_read(self, command: CommandContext, request: ApprovalRequest) -> bool:
        """An answer without an id counts only if the request had reached the owner by then."""
        access = request.access
        route = self.chats.get(access.chat).route if access.route is None else access.route
        # The order of a chat's messages is exact, and clocks are not.
        if route and route == command.route:
            return self.chats.was_delivered(route, request.id, before=command.position)
        if route and command.route and not self.chats.was_delivered(route, request.id):
            return False
        return command.as_of is None or request.at <= command.as_of

    def allow(self, command: CommandContext) -> str:
        if not command.argument:
            return self.list_grants(command)
        grant, outcome = self.policy.allow(command.tx, command.argument)
        self.chats.mention(command.tx, command.conversation, f"The owner granted you: {grant.kind} {grant.subject}")
        return outcome

    def list_grants(self, command: CommandContext) -> str:
        fixed = [f"- folder `{folder}`" for folder in (self.policy.home.workspace, *self.policy.settings.folders)]
        return "\n".join(
            [*fixed, *(f"- {_described(grant)}: /revoke {grant.id}" for grant in self.policy.grants.all())]
        )

    def revoke(self, command: CommandContext) -> str:
        return f"Revoked {', '.join(map(_described, self.policy.grants.revoke(command.tx, command.argument)))}."


def _described(grant: Grant) -> str:
    return f"{grant.kind} {span(grant.subject)}" + ("" if grant.holder == ALWAYS else f" for {span(grant.holder)}")
