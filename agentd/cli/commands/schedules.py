from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, record, say, table
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.reminders.models import Reminder
    from agentd.reminders.service import ReminderService

Id = Annotated[str, typer.Argument(metavar="ID", help="As the list shows it.")]
At = Annotated[
    str | None, typer.Option(help="One time, such as '2031-05-17 08:30', or the start of --cron or --every.")
]
Every = Annotated[str | None, typer.Option(help="An interval, such as 90m or 2d.")]
Cron = Annotated[str | None, typer.Option(help="A recurring time, such as '30 8 * * 1-5'.")]
Until = Annotated[str | None, typer.Option(help="The last day or time of a recurring one, or 'never'.")]
Zone = Annotated[str | None, typer.Option(help="The time zone, such as Europe/Oslo.")]
Say = Annotated[str | None, typer.Option(help="Text to send as it is.")]
Task = Annotated[str | None, typer.Option(help="Work for a sub-agent.")]
Reads = Annotated[list[str] | None, typer.Option("--read", help="An address that the task may read. May repeat.")]
Hosts = Annotated[list[str] | None, typer.Option("--host", help="A host that it may send anything to. May repeat.")]
Recipients = Annotated[list[str] | None, typer.Option("--recipient", help="Whom it may send mail to. May repeat.")]
Conversation = Annotated[str | None, typer.Option("--conversation", "-c", help="The conversation that it goes to.")]


def register(cli: typer.Typer) -> None:
    help = "List, add, change and cancel reminders and scheduled tasks."
    add_group(cli, "schedules", help, list_schedules, show, add, change, pause, resume, cancel)


def list_schedules(context: typer.Context, conversation: Conversation = None, as_json: AsJson = False) -> None:
    """List what is pending, the soonest first."""
    if not context.invoked_subcommand:
        rows = [each.row() for each in _reminders().all() if conversation in (None, each.chat)]
        table(
            rows,
            as_json,
            ("id", "next", "cron", "every", "paused", "kind", "conversation", "text"),
            empty="Nothing is scheduled.",
        )


def show(id: Id, as_json: AsJson = False) -> None:
    """Show one in full."""
    record(_reminders().find(id).row(), as_json)


def add(
    at: At = None,
    cron: Cron = None,
    every: Every = None,
    until: Until = None,
    say: Say = None,
    task: Task = None,
    zone: Zone = None,
    reads: Reads = None,
    hosts: Hosts = None,
    recipients: Recipients = None,
    conversation: Conversation = None,
) -> None:
    """Add one: --at, --cron or --every, with --say or --task."""
    from agentd.durable import new_id
    from agentd.loop.intake import check_name
    from agentd.loop.scope import Scope
    from agentd.reminders.models import ScheduleRequest
    from agentd.service.build import connect

    app = connect(Home.find())
    name = conversation or app.chats.default()
    check_name(app, name)
    reminders, chat = app.reminders, app.chats.get(name)
    scope = Scope(chat=name, conversation=name, route=chat.route, private=chat.private)
    request = ScheduleRequest(
        at=at,
        cron=cron,
        every=every,
        until=until,
        zone=zone,
        say=say,
        task=task,
        reads=reads,
        hosts=hosts,
        recipients=recipients,
    )
    _save(reminders, reminders.draft(new_id(), scope, request), "Scheduled")


def change(
    id: Id,
    at: At = None,
    cron: Cron = None,
    every: Every = None,
    until: Until = None,
    say: Say = None,
    task: Task = None,
    zone: Zone = None,
    reads: Reads = None,
    hosts: Hosts = None,
    recipients: Recipients = None,
) -> None:
    """Change its time, its text or its reach."""
    from agentd.reminders.models import ScheduleRequest

    reminders = _reminders()
    request = ScheduleRequest(
        at=at,
        cron=cron,
        every=every,
        until=until,
        zone=zone,
        say=say,
        task=task,
        reads=reads,
        hosts=hosts,
        recipients=recipients,
    )
    _save(reminders, reminders.revised(reminders.find(id), request), "Changed")


def pause(id: Id) -> None:
    """Keep one from firing until it is resumed."""
    reminders = _reminders()
    with reminders.engine.batch() as tx:
        reminders.pause(tx, reminder := reminders.find(id))
    say(f"Paused {reminder.id}.")


def resume(id: Id) -> None:
    """Let a paused one fire again."""
    reminders = _reminders()
    with reminders.engine.batch() as tx:
        reminders.resume(tx, reminder := reminders.find(id))
    say(f"Resumed {reminder.id}.")


def cancel(id: Id) -> None:
    """Cancel one, and stop its task if that is running."""
    reminders = _reminders()
    with reminders.engine.batch() as tx:
        reminders.cancel(tx, reminder := reminders.find(id))
    say(f"Cancelled {reminder.id}.")


def _save(reminders: "ReminderService", reminder: "Reminder", done: str) -> None:
    with reminders.engine.batch() as tx:
        reminders.save(tx, reminder)
    say(f"{done} {reminder.id}: {reminder.when(reminders.engine.now())}.")


def _reminders() -> "ReminderService":
    from agentd.service.build import connect

    return connect(Home.find()).reminders
