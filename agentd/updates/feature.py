"""/update. There is no tool for it, so no model can start one."""

import json
from functools import partial

from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext, Feature, PeriodicTask
from agentd.storage.files import read_text


def feature(core: Core) -> Feature:
    return Feature(
        commands=[Command("update", "Install the newer version of agentd, and restart", partial(update, core))],
        periodic_tasks=[PeriodicTask(3, partial(announce, core))],
    )


def update(core: Core, context: CommandContext) -> str:
    from agentd.updates import service

    core.chats.require_private(context.conversation)
    if context.argument:
        raise UserError("Send /update alone. It fetches from where agentd was installed.")
    service.start(core.home, core.settings, is_running=True, conversation=context.conversation, route=context.route)
    return "Looking for a newer version. If there is one, I back up and restart. I will say here how it went."


def announce(core: Core) -> None:
    """The updater leaves its outcome in a file, because it cannot know how a newer version stores messages."""
    path = core.home.update / "notice.json"
    if text := read_text(path):
        notice = json.loads(text)
        said = core.secrets.redact(notice["text"])
        with core.engine.batch() as tx:
            # As outside text, since it may quote what git or an installer printed.
            core.chats.say(tx, notice["conversation"], said, notice["route"], outside=True, id=notice["id"])
        path.unlink(missing_ok=True)
