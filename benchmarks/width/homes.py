"""Fills a home. A new one gets a little of everything, so that each command has something to work on."""

import random
import subprocess
import time
from dataclasses import dataclass
from datetime import timedelta
from unittest import mock

from agentd.durable import new_id
from agentd.llm.base import Usage
from agentd.llm.spending import Payer
from agentd.loop.models import TURN
from agentd.memory.store import MemoryStore
from agentd.sidecar.models import FUNCTION
from benchmarks.recall import material, write_messages, write_notes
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


NEW = Size(messages=20, conversations=1, notes=10, versions=1, functions=1, days=1, runs=0)
HEAVY = Size(1_000_000, conversations=5000, notes=100_000, versions=10_000, functions=500, days=400, runs=5000)
_text, QUERIES = material(None)
TEXTS = [_text() for _ in range(100_000)]
chance = random.Random(1)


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
