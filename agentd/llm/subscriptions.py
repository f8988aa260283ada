"""Calls to a provider that takes an OAuth sign-in in place of a key."""

from collections.abc import Callable
from typing import Protocol

from agentd.errors import UserError
from agentd.llm.base import Blocked, Unavailable
from agentd.llm.entries import Reply
from agentd.llm.refusals import BadKey


class SignIns(Protocol):
    """What this package needs of `safety/oauth`. It refreshes under a lock, which pydantic-ai's provider would not."""

    def token(self, name: str, rejected: str = "") -> str: ...

    def since(self, name: str) -> float: ...

    def end(self, name: str, reason: str) -> UserError: ...

    def problem(self, name: str) -> str: ...


def call(sign_ins: SignIns, name: str, send: Callable[[str], Reply]) -> Reply:
    """A token that the provider refuses is replaced once."""
    token = ""
    for _ in range(2):
        try:
            token = sign_ins.token(name, rejected=token)
        except UserError as error:
            raise Blocked(str(error)) from None
        except ConnectionError as error:
            raise Unavailable(str(error)) from None
        try:
            return send(token)
        except BadKey:
            continue
    raise Blocked(str(sign_ins.end(name, "The provider refuses its tokens.")))
