"""The owner's answer to a question: /approve, /deny, or a plain yes or no."""

import re
from dataclasses import dataclass, replace

from agentd.errors import UserError
from agentd.loop.feature import Command, CommandContext
from agentd.loop.store.chats import Chats
from agentd.loop.store.feed import question_of
from agentd.permissions.questions import Questions
from agentd.safety import wording
from agentd.safety.approvals import Approvals
from agentd.safety.grants import Extent
from agentd.safety.models import ApprovalRequest

MAX_REPEATED = 5  # questions that one /approve shows again
RECENT_MESSAGES = 20
EXTENTS: dict[str, Extent] = {"": "job", "once": "once", "always": "always"}
EXTENTS |= dict.fromkeys(("chat", "conversation", "goal", "function"), "chat")
EXTENTS |= dict.fromkeys(("folder", "always in this folder"), "folder")
# The whole message must be one of these, so "yes, but only the first" goes to the model.
YES = re.compile(r"(?:(?:yes|y|yep|yeah|yup|ok|okay|sure|approved?|go ahead|do it|👍)(?: please| thanks)? ?)+")
ALWAYS = re.compile(r"(?:yes )?(always(?: in this folder)?)")
NO = re.compile(r"(?:no|n|nope|deny|denied|don['’]t|do not|👎)(?: thanks| thank you| don['’]t)?")  # noqa: RUF001


@dataclass(frozen=True)
class Answers:
    approvals: Approvals
    questions: Questions
    chats: Chats

    def commands(self) -> list[Command]:
        return [
            Command("approve", "Approve what waits: /approve [ID] [once, chat, folder or always]", self.approve),
            Command("deny", "Refuse it: /deny [ID] [REASON]", self.deny),
        ]

    def approve(self, command: CommandContext) -> str:
        return self._respond(command, is_yes=True)

    def deny(self, command: CommandContext) -> str:
        return self._respond(command, is_yes=False)

    def _respond(self, command: CommandContext, is_yes: bool) -> str:
        if named := re.fullmatch(r"([0-9a-f]{8})\b\s*(.*)", command.argument, re.IGNORECASE | re.DOTALL):
            return self._decide(replace(command, argument=named[2]), self.approvals.find(named[1]), is_yes)
        waiting = self.approvals.pending(command.conversation) or self.visible_from(command.conversation)
        if not waiting:
            raise UserError("Nothing is waiting for approval.")
        # Work that is held up comes before a notice that may have been open for days.
        return self._answer_only(command, self._just_asked(command.conversation, waiting) or waiting, is_yes)

    def _just_asked(self, conversation: str, waiting: list[ApprovalRequest]) -> list[ApprovalRequest]:
        held_up = [request for request in waiting if request.run]
        return held_up if len(held_up) == 1 and self._last_asked(conversation) == held_up else []

    def in_words(self, message: CommandContext) -> str | None:
        """The reply, if the message is a plain yes or no to the question that was just asked."""
        words = " ".join(re.sub(r"[.,!]", " ", message.argument.lower()).split())
        always = ALWAYS.fullmatch(words)
        is_yes = bool(always or YES.fullmatch(words))
        if not (is_yes or NO.fullmatch(words)) or not (asked := self._last_asked(message.conversation)):
            return None
        if self._is_a_choice(message):
            return None
        return self._answer_only(replace(message, argument=always[1] if always else ""), asked, is_yes)

    def _is_a_choice(self, message: CommandContext) -> bool:
        """A tap on a button that the model wrote arrives as its label, and answers only the model's own question."""
        shown = self.chats.feed.messages(message.conversation)
        return any(button["command"] == message.argument for each in shown for button in each["buttons"])

    def _last_asked(self, conversation: str) -> list[ApprovalRequest]:
        """The open questions at the end of a chat, after which nothing was said that a yes could answer instead."""
        waiting = {request.id: request for request in self.approvals.pending()}
        asked: dict[str, ApprovalRequest] = {}
        for message in reversed(self.chats.feed.messages(conversation, RECENT_MESSAGES) if waiting else []):
            if request := waiting.get(question_of(message)):
                # An earlier notice does not compete with a question that holds up work.
                if request.run or not any(later.run for later in asked.values()):
                    asked[request.id] = request
            elif message["role"] == "user":
                if not message["text"].startswith("/"):
                    break
            elif question_of(message):
                if not asked and not str(message["answer"]).startswith(("Approved", "Denied")):
                    break  # the yes may be meant for this one, which has expired
            elif not message["notice"] or message["buttons"] or (message["run"] and "?" in message["text"]):
                break
        return list(asked.values())[::-1]

    def visible_from(self, conversation: str) -> list[ApprovalRequest]:
        """A group is not shown the questions of other chats."""
        return self.approvals.pending(None if self.chats.is_private(conversation) else conversation)

    def _answer_only(self, command: CommandContext, waiting: list[ApprovalRequest], is_yes: bool) -> str:
        """An answer that names no question counts only if there is just one, and it had reached the owner."""
        if len(waiting) > 1:
            for request in waiting[:MAX_REPEATED]:
                self.questions.repeat(command.tx, request, command.conversation, command.route)
            return f"{len(waiting)} questions are waiting. Answer each with its own buttons.\n\n{listing(waiting)}"
        (request,) = waiting
        if self._could_have_read(command, request):
            return self._decide(command, request, is_yes)
        if all(copy.chat != command.conversation for copy in self.questions.shown(request)):
            self.questions.repeat(command.tx, request, command.conversation, command.route)
        return "That does not count, since the question had not reached you when you sent it. Read it, then answer."

    def _could_have_read(self, command: CommandContext, request: ApprovalRequest) -> bool:
        copies = self.questions.shown(request)
        # The order of a chat's messages is exact, and clocks are not.
        here = (copy for copy in copies if copy.route and copy.route == command.route)
        if any(self.chats.was_delivered(copy.route, copy.message, before=command.position) for copy in here):
            return True
        route = copies[0].route
        if route and route == command.route:
            return False
        if route and command.route and not self.chats.was_delivered(route, request.id):
            return False
        return command.as_of is None or request.at <= command.as_of

    def _decide(self, command: CommandContext, request: ApprovalRequest, is_yes: bool) -> str:
        if not is_yes:
            self.approvals.deny(command.tx, request, command.argument)
            return "Denied." if request.run else "Denied. I will not ask about it again."
        if not (extent := EXTENTS.get(command.argument.lower())):
            raise UserError("Say /approve alone, or with once, chat, folder or always.")
        grants = self.approvals.approve(command.tx, request, extent)
        if not request.run:
            return "Approved. The goal goes on." if request.access.goal else "Approved. Its next run can do it."
        if extent in ("job", "once"):
            return "Approved."
        if not grants:
            return "Approved, for this change only."
        return f"Approved, {wording.holder_name(grants[0])}. /grants lists what you have allowed."


def listing(requests: list[ApprovalRequest]) -> str:
    return "\n".join(f"- {request.summary}: `/approve {request.id}`" for request in requests)
