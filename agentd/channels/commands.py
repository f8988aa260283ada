"""The chat commands /group and /attach."""

from functools import partial

from agentd.channels.models import GroupMode, group_of
from agentd.channels.store import ChannelStore
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext
from agentd.loop.intake import check_name
from agentd.loop.maintenance import spawn_between_turns
from agentd.loop.models import RENEWAL

ATTACH_HELP = "Continue another conversation here: /attach NAME, /attach off"
GROUP_HELP = "In a group: /group allow, /group deny, /group memory on, /group memory off"
GROUP_REPLIES = {
    None: "I do not answer in this group. /group allow changes that.",
    "public": "I answer anyone here who addresses me, without your memory. Tools and commands are yours alone.",
    "private": "I answer anyone here who addresses me, and may tell them what I remember about you.",
}


def commands(core: Core, store: ChannelStore) -> list[Command]:
    return [
        Command("attach", ATTACH_HELP, partial(_attach, core, store)),
        Command("group", GROUP_HELP, partial(_group, core, store)),
    ]


def _group(core: Core, store: ChannelStore, command: CommandContext) -> str:
    group, tx = group_of(command.route), command.tx
    before = store.groups().get(group)
    modes: dict[str, GroupMode | None] = {
        "": before,
        "allow": before or "public",
        "deny": None,
        "memory off": "public",
        "memory on": "private",
    }
    choice = " ".join(command.argument.lower().split())
    if not command.route or not store.group_of_conversation(command.conversation) or choice not in modes:
        raise UserError(f"{GROUP_HELP}.")
    after = modes[choice]
    store.set_group_mode(tx, group, after)
    if (before == "private") != (after == "private"):
        # A context that was built with the owner's memory must not go on without it, nor the reverse.
        for name in store.conversations_in(group):
            core.chats.update(tx, name, private=int(after == "private"))
            core.turns.stop(tx, name, mention=False)
            spawn_between_turns(tx, RENEWAL, name, command.route)
    return GROUP_REPLIES[after]


def _attach(core: Core, store: ChannelStore, command: CommandContext) -> str:
    if not command.argument:
        return f"This is the conversation `{command.conversation}`."
    if not command.route or store.group_of_conversation(command.conversation):
        raise UserError("Only a private chat can be attached. In a terminal, use `agentd chat --conversation NAME`.")
    name = command.route if command.argument.lower() == "off" else command.argument
    check_name(core, name)
    if store.group_of_conversation(name):
        raise UserError(f"`{name}` belongs to a group, whose members would learn what you say here.")
    store.attach(command.tx, command.route, name)
    core.chats.set_default(command.tx, name)
    core.chats.update(command.tx, name, route=command.route)
    return f"This chat now continues the conversation `{name}`."
