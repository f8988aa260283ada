"""Fills a home. A new one gets a little of everything, so that each command has something to work on."""

import random
import subprocess
import time
from dataclasses import astuple, dataclass
from datetime import date, timedelta
from unittest import mock

from agentd.durable import new_id
from agentd.llm.base import Usage
from agentd.llm.spending import Payer
from agentd.loop.models import TURN
from agentd.memory.store import MemoryStore
from agentd.sidecar.models import FUNCTION
from benchmarks import mail, undo
from benchmarks.recall import material, write_messages, write_notes
from tests.support.calendars import event, ics
from tests.support.functions import source_of
from tests.support.harness import until

LONG = "main"  # the conversation that holds half of all messages


@dataclass(frozen=True)
class Size:
    messages: int
    conversations: int  # besides the long one
    notes: int
    versions: int  # in the history
    functions: int
    days: int  # of spending
    runs: int
    mails: int
    calendar_days: int  # with three events each
    files: int  # in the opened folder


NEW = Size(20, 1, notes=10, versions=1, functions=1, days=1, runs=0, mails=20, calendar_days=14, files=10)
HEAVY = Size(
    messages=1_000_000,
    conversations=5000,
    notes=100_000,
    versions=10_000,
    functions=500,
    days=400,
    runs=5000,
    mails=100_000,
    calendar_days=3650,
    files=100_000,
)
WEEK = {"start": "2027-01-04", "end": "2027-01-11"}  # the last one of every calendar
_text, QUERIES = material(None)
TEXTS = [_text() for _ in range(100_000)]
chance = random.Random(1)


def heavy(scale):
    return Size(*(max(least, int(most * scale)) for least, most in zip(astuple(NEW), astuple(HEAVY), strict=True)))


def text():
    return chance.choice(TEXTS)


def function_source(name, result):
    return source_of(name, f'return ctx.step("one", str, {result!r})', 'cron="0 0 29 2 *", webhook=True')


def fill(daemon, size, settings):
    """Start the daemon on a home of this size, with all of it deployed, distilled and indexed."""
    home = daemon.home
    home.create()
    for number in range(size.functions):
        (home.workspace / f"functions/f{number}.py").write_text(function_source(f"f{number}", 0))
    write_notes(home, text, size.notes)
    _distil(MemoryStore(home, settings))
    _write_history(MemoryStore(home, settings), size.versions)
    daemon.start()
    app, names = daemon.app, [f"chat-{number}" for number in range(size.conversations)]
    _write_conversations(app, {LONG: size.messages // 2} | dict.fromkeys(names, size.messages // 2 // len(names)))
    _spend(app, size, names)
    until(lambda: time.sleep(0.2) or app.engine.query("HLEN", "functions") > size.functions, timeout=600)
    app.memory.index.update()
    _record_runs(daemon, size, names)


def events(size):
    days = (date.fromisoformat(WEEK["end"]) - timedelta(ago) for ago in range(size.calendar_days))
    return [
        event(f"{day} {hour}", f"DTSTART:{day:%Y%m%d}T{hour}0000Z", f"DTEND:{day:%Y%m%d}T{hour}3000Z")
        for day in days
        for hour in (10, 12, 14)
    ]


def fill_outside(trial):
    """The mailbox, the calendar and the opened folder. Each server builds its cache here, which is its own work."""
    daemon, size, radicale = trial.daemon, trial.size, trial.radicale
    undo.fill(trial.project, size.files)
    daemon.env["AGENTD_FOLDERS"] = str(trial.project)
    mail.fill(trial.mail, size.mails)
    with trial.mail.client(mail.ME) as client:
        for key in ("SUBJECT", "FROM", "TO"):
            client.search([key, "nothing"])
    mail.add_account(daemon, trial.mail)
    folder = daemon.home.root.with_name("radicale") / "collection-root" / radicale.user / "Home"
    for number, each in enumerate(events(size)):
        (folder / f"{number}.ics").write_text(ics(each))
    radicale.http.timeout = None
    assert radicale.text.count("BEGIN:VEVENT") == 3 * size.calendar_days


def _distil(memory):
    backlog = memory.backlog
    backlog.advance({file: [note.digest for note in memory.logs.notes(file)] for file in memory.logs.files()})


def _write_history(memory, versions):
    """The functions were written first, and then the logs grew."""
    memory.history.commit("Begin", paths=["functions", "skills", "MEMORY.md"])
    logs, parts = sorted(file for file in memory.logs.files() if "/" in file), []
    for number in range(versions):
        note, parent = text(), "" if number else "from refs/heads/main^0\n"
        parts.append(f"commit refs/heads/main\ncommitter agentd <> {int(time.time())} +0000\ndata 11\nTake a note\n")
        parts.append(f"{parent}M 100644 inline {logs[number * len(logs) // versions]}\ndata {len(note)}\n{note}\n")
    command = ["git", "--git-dir", memory.history.folder, "fast-import", "--quiet"]
    subprocess.run(command, input="".join(parts), text=True, check=True)
    memory.history.settle()


def _write_conversations(app, lengths):
    with app.engine.batch() as tx:
        for number, (name, length) in enumerate(lengths.items()):
            end = time.time() - 86400 - 3600 * number
            write_messages(app.home, name, text, length, start=int(end) - 60 * length)
            app.chats.update(tx, name, route="")
            tx.redis("ZADD", "chats", end, name)


def _spend(app, size, names):
    """Each day, a dozen conversations and three functions call the model."""
    spending, today = app.models.spending, app.models.spending.today()
    for ago in range(size.days):
        payers = [Payer(conversation=name) for name in (LONG, *chance.choices(names, k=11))]
        payers += [Payer(cause="function", function=f"f{chance.randrange(size.functions)}") for _ in range(3)]
        with mock.patch.object(spending, "today", return_value=today - timedelta(ago)):
            for payer in payers:
                spending.record(payer, app.settings.model, Usage(200, 9000, 500, 0, 300))


def _record_runs(daemon, size, names):
    """Copies of one real turn and one real run of a function, with their steps."""
    engine = daemon.app.engine
    daemon.ask(LONG, text())
    assert not daemon.cli("functions", "run", "f0").returncode
    originals = {kind: engine.runs(1, kind=kind.name)[0] for kind in (TURN, FUNCTION)}
    steps = {kind: engine.query("HGETALL", f"steps:{run.id}") for kind, run in originals.items()}
    for number in range(size.runs):
        kind, fence = (TURN, FUNCTION)[number % 2], new_id()
        place = {"conversation": chance.choice([LONG, chance.choice(names)])} if kind is TURN else {"subject": "f0"}
        with engine.batch() as tx:
            id = tx.spawn(kind, originals[kind].input, at=time.time() + 3600, **place)
            tx.redis("HSET", f"steps:{id}", *(part for pair in steps[kind].items() for part in pair))
            tx.redis("HSET", f"run:{id}", "fence", fence)
        engine.call("finish", id, fence, "completed", engine.encode(originals[kind].result))
