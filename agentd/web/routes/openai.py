"""The agent as a model, for any client that speaks OpenAI's chat completions."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from agentd.errors import UserError
from agentd.llm.entries import UserEntry
from agentd.loop import temporary
from agentd.loop.intake import Incoming, Receipt, receive
from agentd.loop.live import Live
from agentd.loop.models import TURN
from agentd.loop.store.feed import Event
from agentd.service.app import App
from agentd.web.failures import refusal
from agentd.web.requests import read_json

MODEL = "agentd"


class Message(BaseModel):
    role: str
    content: str | list[dict[str, Any]] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        if any(part.get("type") != "text" for part in self.content):
            raise UserError("Only text can be sent through this route.")
        return "\n".join(str(part.get("text") or "") for part in self.content)

    def resent(self, app: App) -> UserEntry:
        """As history. Only what the owner typed is trusted, and a command or a button's label may repeat anything."""
        text = self.text
        if self.role == "user" and not text.lstrip().startswith("/") and not app.chats.is_untrusted_label(text.strip()):
            return UserEntry(text=f"user: {text}", origin="owner", sender="owner")
        return UserEntry(text=f"{self.role}: {text}", exposed=True)


class Completion(BaseModel):
    messages: list[Message] = Field(min_length=1)
    user: str | None = None
    stream: bool | None = None

    def incoming(self, app: App) -> Incoming:
        *earlier, last = self.messages
        if last.role != "user":
            raise UserError("The last message must have the role `user`.")
        if self.user:
            return Incoming(self.user, last.text)
        # A client that names no conversation keeps the history itself.
        if earlier and earlier[-1].role == "assistant" and (waiting := _waiting_on(app, earlier[-1].text)):
            return Incoming(waiting, last.text)
        return Incoming(temporary.new_name(), last.text, history=[message.resent(app) for message in earlier])


def _waiting_on(app: App, answer: str) -> str | None:
    """The temporary conversation whose question ends this answer of ours, if it still waits for the owner."""
    for request in app.policy.approvals.pending():
        if temporary.is_temporary(chat := request.access.chat):
            asked = (event for event in app.feed.messages(chat) if event["id"] == request.id)
            if any(answer.rstrip().endswith(_with_choices(event)) for event in asked):
                return chat
    return None


def _send(app: App, asked: Completion) -> tuple[str, Receipt]:
    message = asked.incoming(app)
    chat = message.conversation
    waiting = {request.id for request in app.policy.approvals.pending(chat)} if temporary.is_temporary(chat) else set()
    is_blocked = bool(waiting) and any(run.kind == TURN.name for run in app.chats.runs(chat))
    receipt = receive(app, message)
    if is_blocked and waiting - {request.id for request in app.policy.approvals.pending(chat)}:
        # The answer lets the turn go on, and this response is the client's only way to hear how it ends.
        return chat, replace(receipt, reply=None)
    return chat, receipt


def routes(app: App) -> list[Route]:
    async def complete(request: Request) -> Response:
        asked = await read_json(request, Completion)
        conversation, receipt = await asyncio.to_thread(_send, app, asked)
        events = _until_answered(app.live, conversation, receipt)
        head = {"id": f"chatcmpl-{receipt.id}", "created": int(time.time()), "model": MODEL}
        if asked.stream:
            return StreamingResponse(_chunks(head, events), media_type="text/event-stream")
        *said, end = [event async for event in events if event["type"] == "done" or event.get("interim")]
        if end["status"] != "completed":
            # The SDKs would otherwise send the message again.
            return refusal(request.scope["path"], 502, end["text"], {"x-should-retry": "false"})
        text = "\n\n".join(event["text"] for event in (*said, end) if event["text"])
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return JSONResponse({**head, "object": "chat.completion", "choices": [choice]})

    model = {"id": MODEL, "object": "model", "created": 0, "owned_by": MODEL}
    return [
        Route("/v1/chat/completions", complete, methods=["POST"]),
        Route("/v1/models", lambda _: JSONResponse({"object": "list", "data": [model]})),
        Route(f"/v1/models/{MODEL}", lambda _: JSONResponse(model)),
    ]


async def _until_answered(live: Live, conversation: str, receipt: Receipt) -> AsyncIterator[Event]:
    """Ends with a `done`, also when the turn waits for the owner, since the client has no other way to hear of it."""
    end = {"type": "done", "status": "completed", "text": receipt.reply}
    if receipt.reply is None:
        is_ours = False
        async for event in live.follow(conversation, receipt.cursor):
            if not event or not is_ours:
                is_ours = is_ours or bool(event and event.get("id") == receipt.id)
                yield {"type": "quiet"}
            elif event["type"] == "done":
                end = event
                break
            elif event["type"] == "held":
                end |= {"status": "held", "text": event["reason"]}
                break
            elif event["type"] == "message" and event["buttons"]:
                end["text"] = _with_choices(event)
                break
            else:
                yield event
    yield end


def _with_choices(message: Event) -> str:
    choices = (f"{button['label']}: `{button['command']}`" for button in message["buttons"])
    return "\n\n".join([message["text"], *choices])


async def _chunks(head: dict[str, Any], events: AsyncIterator[Event]) -> AsyncIterator[str]:
    def chunk(finish_reason: str | None = None, **delta: str) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', 'choices': choices})}\n\n"

    yield chunk(role="assistant")
    sent = ""
    async for event in events:
        if event["type"] == "delta":
            sent += event["text"]
            yield chunk(content=event["text"])
        elif event.get("interim"):
            yield chunk(content=f"{_unsent(event['text'], sent)}\n\n")
            sent = ""
        elif event["type"] in ("tool", "reset") and sent:  # what was sent cannot be taken back
            sent = ""
            yield chunk(content="\n\n")
        elif event["type"] != "done":
            yield ": working\n\n"
        elif event["status"] != "completed":
            yield f"data: {json.dumps({'error': {'message': event['text']}})}\n\n"
        else:
            yield chunk("stop", content=_unsent(event["text"], sent))
    yield "data: [DONE]\n\n"


def _unsent(text: str, sent: str) -> str:
    return text[len(sent.lstrip()) :] if text.startswith(sent.strip()) else f"\n\n{text}"
