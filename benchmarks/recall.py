"""How much recall finds, and how fast.

    python -m benchmarks.recall [FOLDER] [--messages COUNT]

FOLDER holds conversations from LoCoMo (snap-research/locomo; Maharana et al., "Evaluating Very Long-Term
Conversational Memory of LLM Agents", ACL 2024), whose texts and evidence labels are its authors' work. Each is a JSON
file with `notes` (`id`, `at`, `text`) and `questions` (`question`, `evidence`). Without it, only speed is measured.
The ranking was developed on conversations 26 and 30; any other is held out. The limits for notes that come
unasked were chosen on conversation 26.
"""

import argparse
import json
import random
import statistics
import tempfile
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import accumulate
from pathlib import Path
from urllib.parse import quote

from agentd.memory.relevant import lines_for
from agentd.memory.store import MemoryStore
from agentd.storage.config import Settings
from agentd.storage.home import Home
from benchmarks.measure import p95, report, report_ms, running_daemon, timed


def write_logs(home, notes):
    """Returns each note's id by its source."""
    days, ids = defaultdict(list), {}
    for note in notes:
        file = f"memory/{note['at'][:10]}.md"
        days[file].append(f"- {note['at'][11:16]} {' '.join(note['text'].split())}\n")
        ids[f"{file}:{len(days[file])}"] = note["id"]
    (home.workspace / "memory").mkdir(exist_ok=True)
    for file, lines in days.items():
        (home.workspace / file).write_text("".join(lines))
    return ids


def write_notes(home, text, count):
    """One for each quarter of an hour, up to now."""
    times = (datetime.now() - timedelta(minutes=15 * number) for number in range(count, 0, -1))
    write_logs(home, [{"id": 0, "at": at.isoformat(), "text": text()} for at in times])


def write_messages(home, conversation, text, count, start=1.7e9):
    """As the feed archives them, a minute apart."""
    file = home.conversation(conversation) / "messages.jsonl"
    file.parent.mkdir(parents=True)
    usual = {"type": "message", "conversation": conversation, "run": None, "notice": False, "outside": False}
    with file.open("w") as lines:
        for number in range(count):
            role, at = ("user", "assistant")[number % 2], start + 60 * number
            own = {"id": f"{number:012x}", "role": role, "text": text(), "at": at, "cursor": f"{at * 1000:.0f}-0"}
            print(json.dumps(usual | own | {"buttons": [], "files": []}), file=lines)


def shares_found(file):
    """For each question, the share of its evidence among the top ten, and among the notes that come unasked."""
    data = json.loads(file.read_text())
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder).resolve())
        home.create()
        ids, library = write_logs(home, data["notes"]), MemoryStore(home, Settings())
        for question in data["questions"]:
            found = {ids[note.source] for note in library.search(question["question"]).notes}
            attached = {ids[note.source] for note in lines_for(library, question["question"]).values()}
            yield [statistics.mean(id in each for id in question["evidence"]) for each in (found, attached)]


def quality(folder):
    shares = {file.stem: list(shares_found(file)) for file in sorted(folder.glob("*.json"))}
    for column, (what, target) in enumerate([("Recall at 10", 0.8), ("Evidence that comes unasked", 0.68)]):
        for name, rows in shares.items():
            mean = statistics.mean(row[column] for row in rows)
            report(f"{what}, conversation {name} ({len(rows)} questions)", mean, "")
        pooled = [row[column] for rows in shares.values() for row in rows]
        report(f"{what}, all questions", statistics.mean(pooled), "", at_least=target)


def material(folder):
    """Endless texts and 200 queries: the conversations' own, or made of words as frequent as a language's are."""
    chance = random.Random(1)
    if folder:
        data = [json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))]
        texts = [note["text"] for each in data for note in each["notes"]]
        questions = [question["question"] for each in data for question in each["questions"]]
        return lambda: chance.choice(texts), chance.sample(questions, 200)
    words = ["".join(chance.choices("abcdefghilmnoprstu", k=chance.randint(3, 9))) for _ in range(30_000)]
    weights = list(accumulate(1 / rank for rank in range(20, len(words) + 20)))

    def text(length=20):
        return " ".join(chance.choices(words, cum_weights=weights, k=length))

    return text, [text(chance.randint(1, 6)) for _ in range(200)]


def speed(folder, messages):
    text, queries = material(folder)
    with running_daemon(AGENTD_HEARTBEAT__EVERY="1w") as daemon:
        home, library = daemon.home, MemoryStore(daemon.home, Settings(timezone="UTC"))

        def searches(what, target=None):
            paths = iter(f"/api/memory/search?q={quote(query)}" for query in queries)
            each = timed(lambda: daemon.http("GET", next(paths))[1]["results"], len(queries))
            report_ms(f"Search over HTTP, {what}, p50", each)
            report(f"Search over HTTP, {what}, p95", p95(each) * 1000, "ms", at_most=target)

        write_notes(home, text, 100_000)
        report("Indexing 100,000 notes", timed(library.index.update)[0], "s")
        report_ms("Starting on the same workspace", timed(MemoryStore(home, library.settings).index.update))
        searches("100,000 notes", 50)
        messages_sent = iter(queries)
        each = timed(lambda: lines_for(library, next(messages_sent)), len(queries))
        report_ms("The notes that come unasked, p50", each, at_most=10)
        report("The notes that come unasked, p95", p95(each) * 1000, "ms", at_most=10)
        library.backlog.section()
        report_ms("The prompt's section, on each turn", timed(library.backlog.section, 200), at_most=1)
        for number in range(100 if messages else 0):
            write_messages(home, f"chat-{number}", text, messages // 100)
        if messages:
            report(f"Indexing {messages:,} messages", timed(library.index.update)[0], "s")
            searches(f"with {messages:,} messages too")
        report("Size of the index", library.index.path.stat().st_size / 1e6, "MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--messages", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.folder:
        quality(arguments.folder)
    speed(arguments.folder, arguments.messages)
