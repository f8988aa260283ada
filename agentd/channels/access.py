"""Who may talk to the agent, in which groups, and which conversation each chat belongs to.

An `account` is a user on a channel, such as `telegram:42`. A `group` is a route without its topic or thread.
"""

import secrets
import time
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from agentd.durable import Batch
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.feature import CommandContext
from agentd.loop.intake import check_name
from agentd.loop.maintenance import spawn_between_turns
from agentd.loop.models import RENEWAL

CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"
CODE_MINUTES = 15
MAX_CODES = 20
GROUP_HELP = "In a group: /group allow, /group deny, /group memory on, /group memory off"


class Pairing(BaseModel, frozen=True):
    account: str
    name: str
    route: str
    expires: float


@dataclass(frozen=True)
class Standing:
    is_owner: bool
    group: Literal["public", "private"] | None  # None unless it is an allowed group; a private one has memory
    conversation: str


def group_of(route: str) -> str:
    return ":".join(route.split(":")[:2])


class ChannelAccess:
    def __init__(self, app: Core) -> None:
        self.app = app
        self.query = app.engine.query
        self.configured: set[str] = set()  # the owner's accounts in the settings

    def standing(self, account: str, route: str) -> Standing:
        reads = self.app.engine.redis.pipeline(transaction=False)
        reads.hexists("owners", account)
        reads.hget("groups", group_of(route))
        reads.hget("attached", route)
        is_paired, group, attached = reads.execute()
        return Standing(is_paired or account in self.configured, group, attached or route)

    def is_closed(self, route: str) -> bool:
        """Whether it leads to a group that is not allowed, or to an account that is no longer the owner's."""
        account = self.query("HGET", "account-of", group_of(route))
        standing = self.standing(account or "", route)
        if group := self.query("HGET", "group-of", standing.conversation):
            return not self.query("HEXISTS", "groups", group)
        return bool(account) and not standing.is_owner

    def note_account(self, tx: Batch, account: str, route: str) -> None:
        """Whose private chat this is."""
        tx.redis("HSET", "account-of", group_of(route), account)

    def private_chats(self, channel: str) -> set[str]:
        """The addresses of the owner's."""
        owners, chats = self.owners(), self.query("HGETALL", "account-of")
        routes = (route.partition(":") for route, account in chats.items() if account in owners)
        return {address for name, _, address in routes if name == channel}

    def owners(self) -> dict[str, str]:
        """Names by account."""
        return dict.fromkeys(sorted(self.configured), "(in the settings)") | dict(self.query("HGETALL", "owners"))

    def groups(self) -> dict[str, str]:
        return dict(self.query("HGETALL", "groups"))

    def pending(self) -> dict[str, Pairing]:
        """By code."""
        stored = {code: Pairing.model_validate_json(text) for code, text in self.query("HGETALL", "pairings").items()}
        if expired := [code for code, pairing in stored.items() if pairing.expires < time.time()]:
            self.query("HDEL", "pairings", *expired)
        return {code: pairing for code, pairing in stored.items() if code not in expired}

    def offer_code(self, tx: Batch, account: str, name: str, route: str) -> str | None:
        """What to tell a stranger, unless they have a code already or too many are out."""
        pending = self.pending().values()
        if len(pending) >= MAX_CODES or any(pairing.account == account for pairing in pending):
            return None
        code = "".join(secrets.choice(CODE_LETTERS) for _ in range(8))
        pairing = Pairing(account=account, name=name, route=route, expires=time.time() + CODE_MINUTES * 60)
        tx.redis("HSET", "pairings", code, tx.encode(pairing))
        return (
            f"This assistant is private. If it is yours, run this on its machine within {CODE_MINUTES} minutes:\n\n"
            f"`agentd pair {code}`"
        )

    def pair(self, typed: str) -> Pairing:
        code = "".join(filter(str.isalnum, typed.upper()))
        if not (pairing := self.pending().get(code)):
            raise UserError(f"The code {typed} is wrong or has expired. Write to the bot for a new one.")
        with self.app.engine.batch() as tx:
            tx.redis("HDEL", "pairings", code)
            tx.redis("HSET", "owners", pairing.account, pairing.name)
            tx.redis("SET", "latest-private-chat", pairing.route)
            self.note_account(tx, pairing.account, pairing.route)
            self.app.chats.update(tx, pairing.route, route=pairing.route)
            self.app.chats.say(tx, pairing.route, "Paired. Ask me anything, or send /help.", pairing.route)
        return pairing

    def remove(self, account_or_group: str) -> None:
        if account_or_group in self.configured:
            raise UserError(f"{account_or_group} is under `owners` in the settings. Remove it there.")
        if self.query("HDEL", "owners", account_or_group):
            self.query("DEL", "latest-private-chat")
        elif not self.query("HDEL", "groups", account_or_group):
            raise UserError(f"{account_or_group} is neither paired nor an allowed group. `agentd pair` lists them.")

    def move(self, old: str, new: str) -> None:
        """A group got a new id. It keeps its standing and its conversation."""
        if setting := self.query("HGET", "groups", old):
            with self.app.engine.batch() as tx:
                tx.redis("HDEL", "groups", old)
                tx.redis("HSET", "groups", new, setting)
                tx.redis("HSET", "attached", new, old)
                tx.redis("HSET", "group-of", old, new)
                self.app.chats.update(tx, old, route=new)

    def note_group(self, conversation: str, route: str) -> None:
        """Stored at once, since a command in the same message has to know."""
        self.query("HSETNX", "group-of", conversation, group_of(route))

    def _in_group(self, typed: CommandContext) -> bool:
        return bool(self.query("HEXISTS", "group-of", typed.conversation))

    def group(self, typed: CommandContext) -> str:
        """The /group command."""
        group, tx = group_of(typed.route), typed.tx
        if not typed.route or not self._in_group(typed):
            raise UserError(f"{GROUP_HELP}.")
        before = self.query("HGET", "groups", group)
        settings = {"": before, "allow": before or "public", "memory off": "public", "memory on": "private"}
        if (choice := " ".join(typed.argument.lower().split())) not in (*settings, "deny"):
            raise UserError(f"{GROUP_HELP}.")
        after = settings.get(choice)
        tx.redis(*(("HSET", "groups", group, after) if after else ("HDEL", "groups", group)))
        if (before == "private") != (after == "private"):
            # A context that was built with the owner's memory must not go on without it, nor the reverse.
            for name in [name for name, its in self.query("HGETALL", "group-of").items() if its == group]:
                self.app.chats.update(tx, name, private=int(after == "private"))
                self.app.turns.stop(tx, name, mention=False)
                spawn_between_turns(tx, RENEWAL, name, typed.route)
        return {
            None: "I do not answer in this group. /group allow changes that.",
            "public": "I answer anyone here who addresses me, without your memory. Tools and commands are yours alone.",
            "private": "I answer anyone here who addresses me, and may tell them what I remember about you.",
        }[after]

    def attach(self, typed: CommandContext) -> str:
        """The /attach command."""
        if not typed.argument:
            return f"This is the conversation `{typed.conversation}`."
        if not typed.route or self._in_group(typed):
            raise UserError(
                "Only a private chat can be attached. In a terminal, use `agentd chat --conversation NAME`."
            )
        name = typed.route if typed.argument.lower() == "off" else typed.argument
        check_name(self.app, name)
        if self.query("HEXISTS", "group-of", name):
            raise UserError(f"`{name}` belongs to a group, whose members would learn what you say here.")
        typed.tx.redis("HSET", "attached", typed.route, name)
        typed.tx.redis("SET", "latest-private-chat", name)
        self.app.chats.update(typed.tx, name, route=typed.route)
        return f"This chat now continues the conversation `{name}`."
