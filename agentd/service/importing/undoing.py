"""Takes back the latest import, and keeps what the owner has written or set since."""

import json
import shutil
from collections import Counter
from contextlib import suppress
from operator import attrgetter

from agentd.errors import UserError
from agentd.memory.notes import digest
from agentd.service import build
from agentd.service.app import App
from agentd.service.importing import record
from agentd.service.importing.applying import save_settings, summary
from agentd.service.importing.record import Record
from agentd.storage.files import read_text, write_atomically


def undo(app: App) -> Counter[str]:
    with record.editing(app.home) as records:
        if not records:
            raise UserError("There is no import to undo.")
        done = records[-1]
        with app.engine.batch() as tx:
            for reminder in filter(None, map(app.reminders.get, done.jobs)):
                app.reminders.cancel(tx, reminder)
        for name in done.servers:
            if name in app.mcp.servers.listing().good:
                app.mcp.servers.remove(name)
        for name in done.skills:
            with suppress(UserError):  # the owner has removed it
                app.skills.remove(name)
        for name, value in done.keys.items():
            if digest(app.secrets.stored().get(name, "")) == value:
                app.secrets.remove(name)
        settings = build.load_settings(app.home)
        unchanged = [key for key, value in done.settings.items() if digest(str(attrgetter(key)(settings))) == value]
        save_settings(app.home, dict.fromkeys(unchanged))
        _remove_lines(app, done)
        _remove_messages(app, done)
        return summary(records.pop())


def _remove_lines(app: App, done: Record) -> None:
    logs, history = app.memory.logs, app.memory.history
    with logs.lock():
        history.settle()
        for file, added in done.lines.items():
            waiting, kept = Counter(added), []
            for line in reversed(logs.read(file).removesuffix("\n").split("\n")):
                waiting[mark := digest(line.removesuffix("\r"))] -= 1
                if waiting[mark] < 0:
                    kept.append(f"{line}\n")
            if "".join(kept).strip() or "/" not in file:
                logs.write(file, "".join(reversed(kept)))
            elif logs.path(file).exists():
                logs.delete(file)
        history.commit(f"Undo the import from {done.source.name}")


def _remove_messages(app: App, done: Record) -> None:
    for conversation, added in done.messages.items():
        file, ids, kept = app.feed.file(conversation), set(added), []
        for line in read_text(file).split("\n"):
            with suppress(ValueError):
                if json.loads(line)["id"] not in ids:
                    kept.append(f"{line}\n")
        if kept:
            write_atomically(file, "".join(kept))
        elif file.exists():
            shutil.rmtree(file.parent)
