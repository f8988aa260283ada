"""Reads nanobot's home: the SQLite sessions of 0.5, and the JSON lines of earlier versions."""

import json
import re
from pathlib import Path
from typing import Any

from agentd.errors import UserError
from agentd.service.importing import connections, reading
from agentd.service.importing.plan import Job, Plan
from agentd.service.importing.reading import dig, document

NAME, SETTINGS, VARIABLE = "nanobot", "config.json", ""  # no variable moves its home
MESSAGES = "SELECT session_key, record FROM messages ORDER BY session_key, position"
FAMILIES = {"claude": "anthropic", "gpt": "openai", "gemini": "gemini", "deepseek": "deepseek"}
TYPED_FIELDS = {"role", "content", "timestamp", "input_id", "_runtime_context"}  # a job's or a trigger's has more


def read(plan: Plan) -> None:
    settings = document(plan, plan.root / SETTINGS)
    agent = dig(settings, "agents.defaults") or {}
    workspace = reading.workspace_of(plan, agent.get("workspace"))
    reading.read_workspace(plan, workspace)
    reading.read_skills(plan, workspace / "skills", dig(agent, "disabledSkills") or ())
    if dig(agent, "timezoneMode") != "auto":
        connections.add_zone(plan, agent.get("timezone"))
    _read_model(plan, settings, (dig(settings, "modelPresets") or {}).get(dig(agent, "modelPreset"), agent))
    _read_channels(plan, settings)
    connections.add_servers(plan, dig(settings, "tools.mcpServers"))
    stores = [document(plan, folder / "cron/jobs.json") for folder in (workspace, plan.root)]
    for job in stores[0].get("jobs") or stores[1].get("jobs", ()):
        if dig(job, "id") != "heartbeat":
            with plan.attempt(f"The job {dig(job, 'name')}"):
                reading.add_job(plan, _job(job))
    checklist = reading.markdown(plan, workspace / "HEARTBEAT.md")
    active = re.search(r"(?msi)^## Active Tasks$(.*?)(?=^## |\Z)", checklist)
    every, is_off = dig(settings, "gateway.heartbeat.intervalS"), dig(settings, "gateway.heartbeat.enabled") is False
    reading.add_checklist(
        plan, Job("heartbeat", active[1] if active else checklist, every=every or 1800, paused=is_off)
    )
    _read_conversations(plan, workspace)


def _read_model(plan: Plan, settings: Any, chosen: dict[str, Any]) -> None:
    given = (dig(settings, "providers") or {}).items()
    servers = {connections.provider_named(name): server for name, server in given}
    if model := chosen.get("model"):
        provider = connections.provider_named(chosen.get("provider") or "auto")
        if provider == "auto":
            usable = [name for name, server in servers.items() if dig(server, "apiKey") or dig(server, "apiBase")]
            likely = [model.partition("/")[0], *(name for word, name in FAMILIES.items() if word in model)]
            likely = list(map(connections.provider_named, likely))
            provider = next((name for name in [*likely, "openrouter", *usable] if name in usable), likely[-1])
        prefix, _, rest = model.partition("/")
        model = rest if rest and connections.provider_named(prefix) == provider else model
        server = servers.get(provider)
        connections.add_model(plan, provider, model, dig(server, "apiBase"), dig(server, "apiKey"))
    for name, server in servers.items():
        connections.add_provider_key(plan, name, dig(server, "apiKey"), dig(server, "apiBase"))


def _read_channels(plan: Plan, settings: Any) -> None:
    paired = document(plan, plan.root / "pairing.json").get("approved", {})
    for name, channel in (dig(settings, "channels") or {}).items():
        if dig(channel, "enabled"):
            tokens = {"token": channel.get("token")}
            if name == "slack":
                tokens = {"bot_token": dig(channel, "botToken"), "app_token": dig(channel, "appToken")}
            allowed = [*(dig(channel, "allowFrom") or dig(channel, "dm.allowFrom") or ()), *paired.get(name, ())]
            connections.add_channel(plan, name, tokens, allowed)


def _job(job: dict[str, Any]) -> Job:
    schedule, payload = job["schedule"], job["payload"]
    if payload.get("kind") == "system_event":
        raise UserError("It is nanobot's own housekeeping.")
    when: dict[str, Any]
    match schedule["kind"]:
        case "at":
            when = {"at": dig(schedule, "atMs") / 1000}
        case "every":
            when = {"every": dig(schedule, "everyMs") / 1000}
        case _:
            when = {"cron": reading.cron(schedule["expr"], seconds_last=True), "zone": schedule.get("tz")}
    channel, chat = (
        dig(payload, "originChannel") or payload.get("channel"),
        dig(payload, "originChatId") or payload.get("to"),
    )
    route = f"{channel}:{chat}" if chat else ""
    return Job(job["id"], payload["message"], paused=job.get("enabled") is False, route=route, **when)


def _read_conversations(plan: Plan, workspace: Path) -> None:
    for database in sorted(plan.root.glob("sessions/*/sessions.sqlite3")):
        for row in reading.rows(plan, database, "messages", MESSAGES):
            with plan.attempt(f"A message of {row['session_key']}"):
                _add_message(plan, row["session_key"], json.loads(row["record"]))
    for file in sorted([*workspace.glob("sessions/*.jsonl"), *plan.root.glob("sessions/**/*.jsonl")]):
        with plan.attempt(file):
            for record in reading.json_lines(plan, file):
                _add_message(plan, file.stem.replace("_", ":", 1), record)
    for entry in reading.json_lines(plan, workspace / "memory/history.jsonl"):
        with plan.attempt("An entry of history.jsonl"):
            reading.add_message(plan, "summaries", "assistant", entry["content"], entry["timestamp"])


def _add_message(plan: Plan, session: str, record: dict[str, Any]) -> None:
    channel, _, chat = session.partition(":")
    content = record.get("content")
    if isinstance(content, str):
        content = content.removesuffix(dig(record, "_runtime_context.suffix") or "")
    # On Telegram, a private chat has its user's id. Elsewhere a session does not say who wrote.
    is_owner = (channel == "cli" or plan.is_owner(channel, chat)) and record.keys() <= TYPED_FIELDS
    reading.add_message(plan, session, record.get("role", ""), content, record.get("timestamp", 0), is_owner)
