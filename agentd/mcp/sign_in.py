"""Hosted servers as a way to sign in. The SDK is loaded only when the owner does."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from agentd.errors import UserError
from agentd.mcp.store import Servers, sign_in_name

if TYPE_CHECKING:
    from agentd.mcp.oauth import Authorization

T = TypeVar("T")


class McpSignIn:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers

    def names(self) -> list[str]:
        return [sign_in_name(name) for name, server in self.servers.active().items() if server.may_sign_in]

    def start(self, name: str) -> str:
        return self._run(name, lambda authorization: authorization.start())

    def finish(self, name: str, address: str) -> None:
        self._run(name, lambda authorization: authorization.finish(address))
        self.servers.record_start(name.partition(":")[2], None)

    def revoke(self, name: str) -> bool:
        return self._run(name, lambda authorization: authorization.revoke())

    def _run(self, name: str, work: Callable[["Authorization"], Coroutine[Any, Any, T]]) -> T:
        from mcp.client.oauth import OAuthError

        from agentd.mcp.oauth import Authorization

        server = self.servers.find(name.partition(":")[2])
        if not server.may_sign_in:
            which = "a `url`, and neither an Authorization header nor client credentials"
            raise UserError(f"{server.name} has no sign-in. That is for a server with {which}.")
        authorization = Authorization(self.servers, server.name, self.servers.launch(server))
        try:
            return asyncio.run(work(authorization))
        except OAuthError as error:
            raise UserError(authorization.explain(error)) from None
