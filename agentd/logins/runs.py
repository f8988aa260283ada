"""The parts of /login and /logout that talk to a server, which a chat command cannot wait for."""

from dataclasses import dataclass
from typing import Literal

from agentd.durable import Context, Kind
from agentd.errors import UserError
from agentd.loop.store.chats import Chats
from agentd.safety.oauth.service import ATTEMPT_TIMEOUT, SignIns, how_to


@dataclass(frozen=True)
class SignInRequest:
    """It holds no code and no token: those stay in the sign-ins' file."""

    action: Literal["start", "finish", "sign out"]
    name: str
    conversation: str
    route: str


SIGN_IN = Kind("sign-in", SignInRequest, str, quiet=True)
ONLY_PRIVATE = "Sign in and out in a private chat."


def sign_in(chats: Chats, sign_ins: SignIns, ctx: Context, request: SignInRequest) -> str:
    def act() -> None:
        try:
            # Checked again here, since a group's first message is what marks it as one.
            is_allowed = request.action == "finish" or chats.is_private(request.conversation)
            text = _act(sign_ins, request, ctx.run.created) if is_allowed else ONLY_PRIVATE
        except (UserError, ConnectionError) as error:
            text = str(error) + (f" {how_to(request.name)}" if isinstance(error, ConnectionError) else "")
        chats.say(ctx.tx, request.conversation, text, request.route, outside=True)  # it may quote the server

    ctx.step("act", act)
    return request.action


def _act(sign_ins: SignIns, request: SignInRequest, asked_at: float) -> str:
    name = request.name
    if request.action == "start":
        return (
            f"Open this link within {ATTEMPT_TIMEOUT // 60} minutes, and sign in to {name}:\n\n"
            f"<{sign_ins.start(name)}>\n\n"  # in brackets, so that none of it is read as Markdown
            "Your browser then ends on a page that does not load. Paste that page's address here. No model will see it."
        )
    if request.action == "sign out":
        return sign_ins.sign_out(name)
    if sign_ins.since(name) < asked_at:  # or else this is a replay, and the code is spent
        sign_ins.finish(name)
    return f"Signed in to {name}."
