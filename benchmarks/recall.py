"""How much recall finds, and how fast.

    python -m benchmarks.recall [FOLDER]

FOLDER holds conversations from LoCoMo (snap-research/locomo; Maharana et al., "Evaluating Very Long-Term
Conversational Memory of LLM Agents", ACL 2024), whose texts and evidence labels are its authors' work. Each is a JSON
file with `notes` (`id`, `at`, `text`) and `questions` (`question`, `evidence`). Without it, only speed is measured.
"""

import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from agentd.config import Settings
from agentd.home import Home
from agentd.memory.library import Library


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


def shares_found(file):
    """For each question, the share of its evidence among the top ten."""
    data = json.loads(file.read_text())
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder).resolve())
        home.create()
        ids, library = write_logs(home, data["notes"]), Library(home, Settings())
        for question in data["questions"]:
            found = {ids[note.source] for note in library.search(question["question"]).notes}
            yield statistics.mean(id in found for id in question["evidence"])
