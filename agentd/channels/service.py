"""Who may talk to the agent, and in which groups."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

from agentd.channels.models import GroupMode, Pairing
from agentd.channels.spec import ChannelSpec
from agentd.channels.store import ChannelStore
from agentd.durable import Batch
from agentd.errors import UserError
from agentd.loop.store.chats import Chats

CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"
CODE_MINUTES = 15
MAX_CODES = 20


class ChannelService:
    def __init__(self, store: ChannelStore, chats: Chats, enabled: Mapping[str, ChannelSpec[Any]]) -> None:
        self.store = store
        self.chats = chats
        self.enabled = enabled  # the channels that are on, by name

    def owners(self) -> dict[str, str]:
        """Names by account."""
        return self.store.owners()

    def groups(self) -> dict[str, GroupMode]:
        return self.store.groups()

    def pending(self) -> list[Pairing]:
        return list(self.store.pairings().values())

    def is_closed(self, route: str) -> bool:
        """Whether it leads to a group that is not allowed, or to an account that is no longer the owner's."""
        account = self.store.account_of(route)
        access = self.store.access(account or "", route)
        if group := self.store.group_of_conversation(access.conversation):
            return group not in self.groups()
        return bool(account) and not access.is_owner

    def owner_chats(self, channel: str) -> set[str]:
        """The addresses of the owner's private chats on a channel."""
        owners = self.owners()
        routes = (route.partition(":") for route, account in self.store.private_chats().items() if account in owners)
        return {address for name, _, address in routes if name == channel}

    def offer_code(self, tx: Batch, account: str, name: str, route: str) -> str | None:
        """What to tell a stranger, unless they have a code already or too many are pending."""
        pending = self.pending()
        if len(pending) >= MAX_CODES or any(pairing.account == account for pairing in pending):
            return None
        code = "".join(secrets.choice(CODE_LETTERS) for _ in range(8))
        pairing = Pairing(account=account, name=name, route=route, expires=time.time() + CODE_MINUTES * 60)
        self.store.add_pairing(tx, code, pairing)
        return (
            f"This assistant is private. If it is yours, run this on its machine within {CODE_MINUTES} minutes:\n\n"
            f"`agentd pair {code}`"
        )

    def pair(self, entered: str) -> Pairing:
        code = "".join(filter(str.isalnum, entered.upper()))
        if not (pairing := self.store.pairings().get(code)):
            raise UserError(f"The code {entered} is wrong or has expired. Write to the bot for a new one.")
        with self.store.engine.batch() as tx:
            self.store.remove_pairing(tx, code)
            self.store.add_owner(tx, pairing.account, pairing.name)
            self.store.set_account(tx, pairing.route, pairing.account)
            self.chats.set_default(tx, pairing.route)
            self.chats.update(tx, pairing.route, route=pairing.route)
            self.chats.say(tx, pairing.route, "Paired. Ask me anything, or send /help.", pairing.route)
        return pairing

    def remove(self, account_or_group: str) -> None:
        if account_or_group in self.store.configured_owners:
            raise UserError(f"{account_or_group} is under `owners` in the settings. Remove it there.")
        with self.store.engine.batch() as tx:
            if account_or_group in self.owners():
                self.store.remove_owner(tx, account_or_group)
                self.chats.clear_default(tx)
            elif account_or_group in self.groups():
                self.store.set_group_mode(tx, account_or_group, None)
            else:
                raise UserError(f"{account_or_group} is neither paired nor an allowed group. `agentd pair` lists them.")

    def realign(self, tx: Batch) -> None:
        """After the clock was set back, pairing codes would last too long. A new one is one message away."""
        self.store.clear_pairings(tx)

    def move_group(self, old: str, new: str) -> None:
        """A group got a new id. It keeps its mode and its conversation."""
        if mode := self.groups().get(old):
            with self.store.engine.batch() as tx:
                self.store.set_group_mode(tx, old, None)
                self.store.set_group_mode(tx, new, mode)
                self.store.attach(tx, new, old)
                self.store.move_to_group(tx, old, new)
                self.chats.update(tx, old, route=new)
