"""How questions appear in chats: posted with buttons, and marked once they are answered."""

from agentd.durable import Batch, new_id
from agentd.loop.feature import Features
from agentd.loop.models import ANSWER_MARK, AnswerMark, Button
from agentd.loop.store.chats import Chats
from agentd.permissions.store import Copy, CopyStore
from agentd.safety import wording
from agentd.safety.models import ApprovalRequest


class Questions:
    def __init__(self, chats: Chats, features: Features) -> None:
        self.chats = chats
        self.features = features
        self.copies = CopyStore(chats.engine)

    def post(self, tx: Batch, request: ApprovalRequest) -> None:
        self._show(tx, request, self._original(request))

    def repeat(self, tx: Batch, request: ApprovalRequest, conversation: str, route: str) -> None:
        """Show it again, whole and with its buttons, where the owner is now."""
        self._show(tx, request, Copy(message=new_id(), chat=conversation, route=route))

    def _original(self, request: ApprovalRequest) -> Copy:
        chat, route = request.access.chat, request.access.route
        if not request.run:  # as other notices, it follows the owner
            route = route or self.chats.own_route(chat) or route
        return Copy(message=request.id, chat=chat, route=self.chats.get(chat).route if route is None else route)

    def _show(self, tx: Batch, request: ApprovalRequest, copy: Copy) -> None:
        buttons = [Button(label=label, command=command) for label, command in request.choices.items()]
        outside = request.access.exposed
        self.chats.say(tx, copy.chat, request.text, copy.route, outside=outside, buttons=buttons, id=copy.message)
        self.copies.add(tx, request.id, copy)

    def shown(self, request: ApprovalRequest) -> list[Copy]:
        return self.copies.of(request.id) or [self._original(request)]  # format 1 recorded none

    def close(self, tx: Batch, request: ApprovalRequest, outcome: str) -> None:
        copies = self.shown(request)
        self.chats.feed.add_answer(tx, {copy.chat for copy in copies}, request.id, outcome)
        for copy in copies:
            if copy.route:
                mark = AnswerMark(route=copy.route, message=copy.message, text=request.text, outcome=outcome)
                # Under the key of the chat's deliveries, so that it comes after that of the question.
                tx.spawn(ANSWER_MARK, mark, key=f"route:{copy.route}", conversation=copy.chat, subject=copy.route)
        self.copies.delete(tx, request.id)

    def resume(self, tx: Batch, request: ApprovalRequest) -> None:
        access = request.access
        if access.goal:
            text = f"The owner now allows you to {wording.reach(request.needs)}."
            self.chats.mention(tx, access.chat, text, outside=access.exposed)
            for hooks in self.features.hooks:
                hooks.on_grant(access.chat, tx)
