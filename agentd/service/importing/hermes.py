"""Reads the home of Hermes 0.19."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from agentd.errors import UserError
from agentd.service.importing import connections, reading
from agentd.service.importing.plan import Job, Plan
from agentd.service.importing.reading import dig, document
from agentd.storage.files import read_text
from agentd.storage.providers import PROVIDERS

NAME, SETTINGS, VARIABLE = "Hermes", "config.yaml", "HERMES_HOME"
MESSAGES = """
SELECT sessions.*, session_id, role, content, timestamp FROM messages JOIN sessions ON sessions.id = session_id
WHERE role IN ('user', 'assistant') ORDER BY messages.id
"""
JSON_CONTENT = "\0json:"  # begins a message that has several parts


def read(plan: Plan) -> None:
    settings = document(plan, plan.root / SETTINGS)
    plan.variables = reading.variables(plan.root / ".env")
    plan.add_text("SOUL.md", reading.markdown(plan, plan.root / "SOUL.md"))
    for name in ("USER.md", "MEMORY.md"):
        entries = re.split(r"(?m)^\s*§\s*$", reading.markdown(plan, plan.root / "memories" / name))
        plan.add_text(name, "\n".join(f"- {' '.join(entry.split())}" for entry in entries if entry.strip()))
    _read_skills(plan, settings)
    connections.add_zone(plan, plan.variables.get("HERMES_TIMEZONE") or dig(settings, "timezone"))
    _read_model(plan, dig(settings, "model"))
    _read_channels(plan, settings)
    connections.add_servers(plan, dig(settings, "mcp_servers"))
    connections.add_variables(plan)
    for name in document(plan, plan.root / "auth.json").get("providers") or ():
        plan.leave(f"The sign-in {name}", connections.OAUTH)
    for profile in sorted(plan.root.glob("profiles/*/")):
        plan.leave(f"The profile {profile.name}", f"It is a home of its own: `agentd import {profile}`.")
    jobs = document(plan, plan.root / "cron/jobs.json")
    for job in jobs if isinstance(jobs, list) else jobs.get("jobs", ()):
        with plan.attempt(f"The job {dig(job, 'name')}"):
            reading.add_job(plan, _job(job))
    for row in reading.rows(plan, plan.root / "state.db", "messages", MESSAGES):
        with plan.attempt(f"A message of {row['session_id']}"):
            _add_message(plan, row)


def _read_skills(plan: Plan, settings: Any) -> None:
    extra = [Path(folder).expanduser() for folder in dig(settings, "skills.external_dirs") or ()]
    for folder in (plan.root / "skills", *extra):
        reading.read_skills(plan, folder, dig(settings, "skills.disabled") or ())
    shipped = {line.partition(":")[2] for line in read_text(plan.root / "skills/.bundled_manifest").split()}
    if stock := [skill for skill in plan.skills if shipped and _checksum(skill) in shipped]:
        plan.skills = [skill for skill in plan.skills if skill not in stock]
        plan.leave(f"Skills that came with Hermes ({len(stock)})", "They are unchanged. `agentd skills add` takes any.")


def _checksum(skill: Path) -> str:
    """As in Hermes's list of the skills that it ships."""
    files = [file for file in sorted(skill.rglob("*")) if file.is_file() and "__pycache__" not in file.parts]
    content = b"".join(bytes(file.relative_to(skill)) + file.read_bytes() for file in files)
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _read_model(plan: Plan, given: Any) -> None:
    if not (model := given if isinstance(given, str) else dig(given, "default") or dig(given, "model")):
        return
    provider, url = connections.provider_named(dig(given, "provider") or "auto"), dig(given, "base_url")
    if provider == "auto":
        provider = "openrouter" if url or "OPENROUTER_API_KEY" in plan.variables else model.partition("/")[0]
    if provider != "openrouter":
        model = model.removeprefix(f"{provider}/")
    variable = PROVIDERS[provider].key if provider in PROVIDERS else "OPENAI_API_KEY"
    key = dig(given, "api_key") or plan.variables.get(variable)
    connections.add_model(plan, provider, model, url, key, dig(given, "api_mode") == "anthropic_messages")


def _read_channels(plan: Plan, settings: Any) -> None:
    named = (re.fullmatch(r"([A-Z]+)_(?:BOT_TOKEN|ALLOWED_USERS)", variable) for variable in plan.variables)
    for name in sorted({found[1].lower() for found in named if found} | {*(dig(settings, "platforms") or ())}):
        if name == "gateway" or dig(settings, f"platforms.{name}.enabled") is False:
            continue
        token = plan.variables.get(f"{name.upper()}_BOT_TOKEN") or dig(settings, f"platforms.{name}.token")
        app_token = plan.variables.get("SLACK_APP_TOKEN")
        tokens = {"bot_token": token, "app_token": app_token} if name == "slack" else {"token": token}
        allowed = plan.variables.get(f"{name.upper()}_ALLOWED_USERS", "").split(",")
        for folder in ("pairing", "platforms/pairing"):
            allowed += document(plan, plan.root / folder / f"{name}-approved.json")
        connections.add_channel(plan, name, tokens, allowed)


def _job(job: dict[str, Any]) -> Job:
    schedule = job["schedule"]
    if job.get("script") or job.get("context_from"):
        raise UserError("It needs a script or another job's output. Ask agentd to write it as a function.")
    if job.get("state") == "completed":
        raise UserError("It has finished.")
    when: dict[str, Any]
    match schedule["kind"]:
        case "once":
            when = {"at": reading.moment(schedule["run_at"])}
        case _ if dig(job, "repeat.times"):
            raise UserError("It stops after a number of runs, which agentd's schedules do not.")
        case "interval":
            when = {"every": schedule["minutes"] * 60}
        case _:
            when = {"cron": reading.cron(schedule["expr"], seconds_last=True)}
    skills = "".join(f"Use the skill {skill}. " for skill in job.get("skills") or ())
    deliver = job.get("deliver") or "local"
    text = skills + (job.get("prompt") or "") + (reading.QUIET if deliver == "local" else "")
    route = deliver if ":" in deliver else ""
    if deliver == "origin" and job.get("origin"):
        route = f"{job['origin']['platform']}:{job['origin']['chat_id']}"
    return Job(job["id"], text, paused=job.get("enabled") is False, route=route, **when)


def _add_message(plan: Plan, row: dict[str, Any]) -> None:
    content = row["content"] or ""
    if content.startswith(JSON_CONTENT):
        content = json.loads(content.removeprefix(JSON_CONTENT))
    in_private = row.get("chat_type") == "dm" and plan.is_owner(row["source"], row["user_id"])
    # A sub-agent's session has its parent's source, and a model wrote what it was asked.
    at_terminal = row["source"] in ("cli", "tui") and not row.get("parent_session_id")
    reading.add_message(plan, row["session_id"], row["role"], content, row["timestamp"], in_private or at_terminal)
