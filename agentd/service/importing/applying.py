"""Carries out a plan through the features' services. It only adds: what the home already has, it keeps."""

import json
import os
import re
from collections import Counter, defaultdict
from functools import reduce
from typing import Any

from agentd.durable.schedules import Timetable
from agentd.errors import UserError
from agentd.llm.clients import key_for
from agentd.loop.conversations import MAX_FILE_LENGTH
from agentd.loop.models import ChatMessage
from agentd.memory import revising
from agentd.memory.logs import MEMORY
from agentd.memory.notes import appended, digest, parse
from agentd.reminders.models import Reminder, ScheduleRequest
from agentd.reminders.service import content_of
from agentd.service import build
from agentd.service.app import App
from agentd.service.importing import record
from agentd.service.importing.connections import REFERENCE
from agentd.service.importing.plan import Job, Message, Plan
from agentd.service.importing.record import Record
from agentd.storage import config
from agentd.storage.files import write_atomically
from agentd.storage.home import Home


def apply(app: App, plan: Plan, with_keys: bool) -> Counter[str]:
    """Returns how many things of each kind were added. Whatever was not joins `plan.left_out`."""
    with record.editing(app.home) as records:
        seen = {mark for earlier in records for mark in earlier.seen}
        records.append(done := Record(source=plan.root))
        importer = Importer(app, plan, done, seen)
        importer.connect(with_keys)
        importer.add_texts()
        importer.add_skills()
        importer.add_jobs()
        importer.add_conversations()
    return summary(done)


def summary(done: Record) -> Counter[str]:
    counts = {"files": len(done.lines), "skills": len(done.skills), "jobs": len(done.jobs)}
    counts |= {"MCP servers": len(done.servers), "settings": len(done.settings), "keys": len(done.keys)}
    return +Counter(counts | {"messages": sum(map(len, done.messages.values()))})


def save_settings(home: Home, changes: dict[str, Any]) -> None:
    if changes:
        build.save_settings(home, changes)
        write_atomically(home.settings_changed, os.urandom(8).hex())  # a running daemon takes them over


class Importer:
    def __init__(self, app: App, plan: Plan, done: Record, seen: set[str]) -> None:
        self.app = app
        self.plan = plan
        self.done = done
        self.seen = seen  # by earlier imports. The owner may have changed or removed those things since.

    def _mark(self, *parts: object) -> str:
        return digest(ascii((self.plan.name, *parts)))

    def _safe(self, text: str) -> str:
        return self.app.secrets.redact(self.plan.without_keys(text.encode(errors="replace").decode()))

    def connect(self, with_keys: bool) -> None:
        """Keys, settings and MCP servers."""
        plan, secrets = self.plan, self.app.secrets
        keys, settings = (dict(plan.keys), plan.settings | plan.tokens) if with_keys else ({}, dict(plan.settings))
        if not with_keys and (plan.keys or plan.tokens):
            plan.leave(", ".join([*plan.keys, *plan.tokens]), "Keys need your consent. Import again with --keys.")
        self._keep_openai_apart(keys, settings)
        for name, value in keys.items():
            with plan.attempt(name):
                if not secrets.get(name):
                    secrets.set(name, value)
                    self.done.keys[name] = digest(value)
                elif secrets.get(name) != value:
                    raise UserError("agentd already has another key of that name.")
        self._add_settings(settings)
        for name, entry in plan.servers.items():
            with plan.attempt(f"The MCP server {name}"):
                self._add_server(name, entry, keys)

    def _keep_openai_apart(self, keys: dict[str, str], settings: dict[str, Any]) -> None:
        """All servers that speak OpenAI's protocol share one setting and one key, so those change only together."""
        current, url = build.load_settings(self.app.home), settings.get("openai_url")
        has_other_key = self.app.secrets.get("OPENAI_API_KEY") not in (None, self.plan.keys.get("OPENAI_API_KEY"))
        is_in_use = current.openai_url or (url and (has_other_key or "model" in current.model_fields_set))
        if is_in_use and url != current.openai_url:
            if keys.pop("OPENAI_API_KEY", None):
                self.plan.leave("OPENAI_API_KEY", "It is for another server than the one that agentd is set to use.")
            if settings.pop("openai_url", None):
                self.plan.leave(f"The model {settings.pop('model')}", "agentd already has a model or an OpenAI key.")

    def _add_settings(self, wanted: dict[str, Any]) -> None:
        current, get = build.load_settings(self.app.home), self.app.secrets.get
        if (model := wanted.get("model")) and key_for(current.model, current, get) and not key_for(model, current, get):
            self.plan.leave(f"The model {wanted.pop('model')}", f"It has no key here, so {current.model} stays.")
            wanted.pop("openai_url", None)
        for key, value in wanted.items():
            *path, name = key.split(".")
            section: Any = reduce(getattr, path, current)
            with self.plan.attempt(f"The setting {key}"):
                if name not in section.model_fields_set:
                    save_settings(self.app.home, {key: value})
                    self.done.settings[key] = digest(str(value))
                elif getattr(section, name) != value:
                    raise UserError("You have already set it here.")

    def _add_server(self, name: str, entry: dict[str, Any], keys: dict[str, str]) -> None:
        servers, secrets = self.app.mcp.servers, self.app.secrets
        if (mark := self._mark("server", name)) not in self.seen:
            servers.add(name, entry)
            self.done.servers.append(name)
            self.done.seen.add(mark)
        if name in servers.listing().good:
            for key in REFERENCE.findall(json.dumps(entry)):
                if key in keys and secrets.get(key) == keys[key]:
                    secrets.grant(key, f"mcp:{name}")
            if not entry.get("disabled") and (problem := servers.problem(name)):
                self.plan.leave(f"What {name} needs to start", problem)

    def add_texts(self) -> None:
        memory = self.app.memory
        with memory.logs.lock():
            memory.history.settle()
            for file, text in self.plan.texts.items():
                with self.plan.attempt(file):
                    self._add_text(file, self._safe(text))
            # The other assistant has distilled its notes already, and doing years of them again would cost much.
            logs = [file for file in self.done.lines if "/" in file]
            memory.backlog.advance({file: [note.digest for note in memory.logs.notes(file)] for file in logs})
            if self.done.lines:
                memory.history.commit(f"Import from {self.plan.name}")

    def _add_text(self, file: str, text: str) -> None:
        """Appends the lines that are new."""
        old = self.app.memory.logs.read(file)
        present, new, marks, is_new = set(old.split("\n")), [], set(), True
        for line in text.split("\n"):
            if re.search(r"\w", line):  # a blank line or a rule goes with the line before it
                mark = self._mark(file, line)
                if is_new := line not in present and mark not in self.seen:
                    marks.add(mark)
            if is_new:
                new.append(line)
        if not marks:
            return
        text, budget = "\n".join(new).strip("\n"), self.app.settings.memory.budget
        if file == MEMORY and len(old) + len(text) + 2 > budget:
            self._append(f"memory/{self.plan.slug}/MEMORY.md", text)
            text = _most_important(text, max(budget - len(old) - 2, budget // 4))
        elif "/" not in file and len(old) + len(text) > MAX_FILE_LENGTH:
            self.plan.leave(f"Part of {file}", f"The prompt holds {MAX_FILE_LENGTH:,} characters of it. Shorten it.")
        self._append(file, text)
        self.done.seen |= marks

    def _append(self, file: str, text: str) -> None:
        logs = self.app.memory.logs
        old = logs.read(file)
        lines = [*([""] if old.strip() else []), *text.split("\n")]
        logs.write(file, appended(old, *lines))
        self.done.lines.setdefault(file, []).extend(map(digest, lines))

    def add_skills(self) -> None:
        skills = self.app.skills
        for folder in self.plan.skills:
            if (mark := self._mark("skill", folder.name)) not in self.seen:
                with self.plan.attempt(f"The skill {folder.name}"):
                    before = set(skills.folder.glob("*"))
                    skills.add(str(folder))
                    self.done.skills += [entry.name for entry in set(skills.folder.glob("*")) - before]
                    self.done.seen.add(mark)

    def add_jobs(self) -> None:
        settings = build.load_settings(self.app.home)
        for job in self.plan.jobs:
            mark = self._mark("job", job.id)
            if mark in self.seen or self.app.reminders.get(mark[:8]):
                continue
            with self.plan.attempt(f"The job {job}"):
                zone = job.zone or self.plan.settings.get("timezone") or settings.timezone
                timetable = Timetable(at=job.at, every=job.every, cron=job.cron, zone=config.check_zone(zone))
                chat = self._chat_for(job, settings)
                reminder = Reminder(
                    id=mark[:8],
                    timetable=timetable,
                    due=timetable.upcoming(self.app.engine.now(), 1)[0].timestamp(),
                    paused=job.paused,
                    chat=chat,
                    route=chat or None,
                    private=True,
                    exposed=False,
                    **content_of(ScheduleRequest(task=self._safe(job.text))),
                )
                with self.app.engine.batch() as tx:
                    self.app.reminders.save(tx, reminder)
                self.done.jobs.append(reminder.id)
                self.done.seen.add(mark)

    def _chat_for(self, job: Job, settings: Any) -> str:
        """An owner's private chat on Telegram, whose address is their id. Otherwise none, which is the default chat."""
        owners = [f"telegram:{id}" for id in settings.telegram.owners] if settings.telegram.is_on() else []
        if job.route in owners:
            return job.route
        if job.route:
            self.plan.leave(f"Reporting to {job.route}", "Its jobs report to the private chat that you last wrote in.")
        return owners[0] if len(owners) == 1 and not job.route and self.app.chats.default() == "main" else ""

    def add_conversations(self) -> None:
        """They go straight to the archive, where `recall` reads. No model takes one up as its own transcript."""
        conversations = defaultdict[str, dict[str, Message]](dict)
        for message in self.plan.messages:
            mark = self._mark(message.conversation, message.role, message.at, message.text)
            if mark not in self.seen:
                name = re.sub(r"[^A-Za-z0-9]+", "-", message.conversation)[:80]
                conversations[f"imported-{self.plan.slug}-{name}"][mark] = message
        for name, messages in conversations.items():
            (file := self.app.feed.file(name)).parent.mkdir(parents=True, exist_ok=True)
            with file.open("a", encoding="utf-8") as archive:
                archive.writelines(self._line(name, id, message) for id, message in messages.items())
            self.done.messages[name] = list(messages)
            self.done.seen |= messages.keys()

    def _line(self, conversation: str, id: str, message: Message) -> str:
        fields = {"id": id, "role": message.role, "text": self._safe(message.text), "at": message.at}
        shown = ChatMessage.model_validate(fields | {"outside": not message.is_owners}).model_dump(mode="json")
        event = {"type": "message", "conversation": conversation, **shown, "cursor": "0-0"}
        return json.dumps(event, ensure_ascii=False) + "\n"


def _most_important(text: str, budget: int) -> str:
    """Each entry carries its heading along, since the headings alone could fill the budget."""
    entries, heading = [], ""
    for note in parse(MEMORY, text):
        if note.is_heading:
            heading = f" ({note.text})"
        else:
            entries.append(f"- {note.text}{heading}")
    return revising.fit(revising.Revised("\n".join(entries), []), "", budget).text.strip("\n")
