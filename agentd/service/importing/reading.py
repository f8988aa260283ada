"""What the readers share: files, databases, jobs and messages. Nothing here writes to the other assistant's home."""

import json
import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from io import StringIO
from pathlib import Path
from typing import Any

import json5
import yaml
from dotenv import dotenv_values

from agentd.errors import UserError
from agentd.memory.notes import digest
from agentd.safety.boundary import MAX_FILE_BYTES
from agentd.service.importing.plan import Job, Message, Plan
from agentd.storage.files import read_text
from agentd.storage.text import NOT_TEXT, is_garbled

# Where each standing file goes. TOOLS.md tells of the owner's machines, so it goes where groups do not see it.
STANDING = {
    "IDENTITY.md": "IDENTITY.md",
    "SOUL.md": "SOUL.md",
    "AGENTS.md": "SOUL.md",
    "USER.md": "USER.md",
    "TOOLS.md": "USER.md",
    "MEMORY.md": "MEMORY.md",
    "memory/MEMORY.md": "MEMORY.md",
}
# Digests of the files that the other assistants start with. They describe those programs, and not the owner.
TEMPLATES = {
    "0baf6e9b9f39",  # OpenClaw 2026.9: AGENTS.md
    "2ccaf369c813",  # OpenClaw 2026.9: IDENTITY.md
    "48d7e911d1ad",  # OpenClaw 2026.9: SOUL.md
    "f0d3a7f599d4",  # OpenClaw 2026.9: USER.md
    "2765a846e1bb",  # Hermes 0.19: SOUL.md
    "1ddee2c80297",  # nanobot 0.5: AGENTS.md
    "0351091f89de",  # nanobot 0.5: SOUL.md
    "4a69b5be617a",  # nanobot 0.5: USER.md
    "d22710640c22",  # nanobot 0.5: memory/MEMORY.md
}
# The other assistants keep silent on these replies. Here they would be sent to the owner.
SILENT_REPLY = re.compile(r"""[`"'*]*(?:\bHEARTBEAT_OK\b|\bNO_REPLY\b|\[SILENT\])[`"'*]*""")
QUIET = "\n\nTell the owner only if this fails."
# The other assistants put quotes, forwarded text and attachments into the owner's message, in brackets or tags.
INSERTED = re.compile(r"^\s*[\[<>]|untrusted", re.MULTILINE)


def dig(data: Any, path: str) -> Any:
    """The value at a dotted path, or None. `apiKey` also finds `api_key`."""
    for key in path.split("."):
        snake = re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", key)
        data = data.get(key, data.get(snake)) if isinstance(data, dict) else None
    return data


def document(plan: Plan, path: Path) -> Any:
    """A JSON, JSON5 or YAML file. One that is missing or damaged is empty."""
    with plan.attempt(path):
        text = read_text(path).strip() or "{}"
        with suppress(json.JSONDecodeError):
            return json.loads(text)
        try:
            return (yaml.safe_load(text) if path.suffix == ".yaml" else json5.loads(text)) or {}
        except yaml.YAMLError:  # its message quotes the file, which may hold keys
            raise UserError("It is not valid YAML.") from None
    return {}


def json_lines(plan: Plan, path: Path) -> list[Any]:
    found = []
    for line in filter(str.strip, read_text(path).split("\n")):
        with plan.attempt(f"A line of {path}"):
            found.append(json.loads(line))
    return found


def variables(path: Path) -> dict[str, str]:
    found = dotenv_values(stream=StringIO(read_text(path)), interpolate=False)
    return {name: value for name, value in found.items() if value}


def rows(plan: Plan, path: Path, table: str, query: str = "") -> Iterator[dict[str, Any]]:
    """Nothing if the table does not exist. A closed database is copied, since SQLite would make files beside it."""
    if not path.is_file():
        return
    with plan.attempt(path), tempfile.TemporaryDirectory() as scratch:
        if Path(f"{path}-shm").exists():
            uri = f"{path.as_uri()}?mode=ro&readonly_shm=1"
        else:
            for file in filter(Path.exists, (path, Path(f"{path}-wal"), Path(f"{path}-journal"))):
                shutil.copyfile(file, Path(scratch, file.name))
            uri = Path(scratch, path.name).as_uri()
        with closing(sqlite3.connect(uri, uri=True, timeout=30)) as db:
            db.row_factory = sqlite3.Row
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
                yield from map(dict, db.execute(query or f"SELECT * FROM {table}"))


def markdown(plan: Plan, path: Path) -> str:
    with plan.attempt(path):
        if not path.is_file():
            return ""
        if path.resolve().suffix.lower() != ".md":
            raise UserError("It is a link to a file that is not Markdown.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"It is larger than {MAX_FILE_BYTES // 10**6} MB.")
        if is_garbled(text := read_text(path)):
            raise UserError(NOT_TEXT)
        if digest(text.strip()) in TEMPLATES:
            raise UserError(f"It is {plan.name}'s own template, unchanged.")
        return text
    return ""


def workspace_of(plan: Plan, configured: str | None) -> Path:
    """A home that was copied still names the place where it was."""
    path = plan.root / Path(configured or "workspace").expanduser()
    inside = plan.root / path.name
    return inside if inside.is_dir() and (path.parent.name == f".{plan.slug}" or not path.is_dir()) else path


def read_workspace(plan: Plan, folder: Path) -> None:
    """The layout that OpenClaw and nanobot share."""
    for name, target in STANDING.items():
        plan.add_text(target, markdown(plan, folder / name))
    for file in sorted((folder / "memory").rglob("*")):
        inner = file.relative_to(folder / "memory")
        if not file.is_file() or str(inner) in ("MEMORY.md", "history.jsonl") or re.search(r"(^|/)\.", str(inner)):
            continue
        if file.suffix.lower() != ".md":
            plan.leave(file, "Only Markdown files are notes.")
        elif (text := markdown(plan, file)).startswith("# Session:") or file.name == "HISTORY.md":  # transcripts
            for paragraph in text.split("\n\n"):
                add_message(plan, "summaries", "assistant", paragraph, _written(file))
        else:
            plan.add_text(f"memory/{plan.slug}/{inner}", text)
    known = {*STANDING, "memory", "skills", "cron", "sessions", "HEARTBEAT.md"}
    if others := sorted(file.name for file in folder.glob("[!.]*") if file.name not in known):
        more = f" and {len(others) - 10} more" if others[10:] else ""
        plan.leave(", ".join(others[:10]) + more, f"Other files stay in {folder}. List it in `folders` to use them.")


def _written(file: Path) -> str | float:
    day = re.match(r"\d{4}-\d\d-\d\d", file.name)
    return f"{day[0]}T12:00" if day else file.stat().st_mtime


def read_skills(plan: Plan, folder: Path, disabled: Collection[str]) -> None:
    for entry in sorted(folder.glob("[!.]*/")):
        if not any(entry.glob("[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]")):
            read_skills(plan, entry, disabled)
        elif entry.name in disabled:
            plan.leave(f"The skill {entry.name}", "It is turned off.")
        else:
            plan.skills.append(entry)


def add_job(plan: Plan, job: Job) -> None:
    if not job.text.removesuffix(QUIET).strip():
        raise UserError("It has no instructions.")
    if job.at is not None and job.at <= time.time():
        raise UserError("Its time has passed.")
    plan.jobs.append(replace(job, text=SILENT_REPLY.sub("nothing (call `end_silently`)", job.text)))


def add_checklist(plan: Plan, heartbeat: Job, hours: str = "") -> None:
    """A heartbeat becomes a recurring task. Without anything to check there is no task, and so no cost."""
    text = re.sub(r"(?s)<!--.*?-->", "", heartbeat.text).strip()
    tasks = [line for line in text.split("\n") if not re.fullmatch(r"\s*(#.*|```\w*|[-*+] \[[xX]\].*|\W*)", line)]
    if tasks:
        ask = f"Go through this checklist{hours}. Tell the owner only what needs their attention and is new."
        ask += " Otherwise call `end_silently`, even if your other instructions name a word to reply with."
        add_job(plan, replace(heartbeat, text=f"{ask}\n\n{text}"))
    else:
        plan.leave("The heartbeat", "Its checklist is empty, so there is nothing to run.")


def cron(expression: str, seconds_last: bool) -> str:
    """Python's croniter puts the seconds last. JavaScript's croner puts them first, as agentd does."""
    fields = expression.replace("?", "*").split()
    if len(fields) == 6 and seconds_last:
        fields.insert(0, fields.pop())
    return " ".join(fields[1:] if len(fields) == 6 and fields[0] == "0" else fields)


def moment(value: str | float) -> float:
    """Epoch seconds, from those or from ISO 8601."""
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else float(value)


def add_message(plan: Plan, conversation: str, role: str, content: Any, at: str | float, owner: bool = False) -> None:
    """Tool calls and their results are not kept."""
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content if dig(part, "type") == "text")
    if role in ("user", "assistant") and content and content.strip():
        is_owners = owner and role == "user" and not INSERTED.search(content)
        plan.messages.append(Message(conversation, role, content.strip(), moment(at), is_owners))
