"""Reads OpenClaw's home: the SQLite databases of 2026.9, and the JSON files of earlier versions."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyzstd

from agentd.errors import UserError
from agentd.service.importing import connections, reading
from agentd.service.importing.plan import Job, Plan
from agentd.service.importing.reading import dig, document, rows
from agentd.storage.config import parse_duration

NAME, SETTINGS, VARIABLE = "OpenClaw", "openclaw.json", "OPENCLAW_STATE_DIR"
EVENTS = """
SELECT session_key, transcript_events.* FROM transcript_events JOIN session_windows USING (session_id)
ORDER BY transcript_events.created_at, seq
"""


def read(plan: Plan) -> None:
    settings, state = document(plan, plan.root / SETTINGS), plan.root / "state/openclaw.sqlite"
    if '"$include"' in json.dumps(settings):
        plan.leave("Settings in `$include` files", f"Only {SETTINGS} itself is read.")
    given = {**(dig(settings, "env") or {}), **(dig(settings, "env.vars") or {})}
    plan.variables = {name: value for name, value in given.items() if isinstance(value, str)}
    plan.variables |= reading.variables(plan.root / ".env")
    id, agent = _main_agent(plan, settings)
    workspace = reading.workspace_of(plan, agent.get("workspace"))
    reading.read_workspace(plan, workspace)
    disabled = [
        name for name, skill in (dig(settings, "skills.entries") or {}).items() if skill.get("enabled") is False
    ]
    extra = [Path(folder).expanduser() for folder in dig(settings, "skills.load.extraDirs") or ()]
    for folder in (workspace / "skills", workspace / ".agents/skills", plan.root / "skills", *extra):
        reading.read_skills(plan, folder, disabled)
    connections.add_zone(plan, agent.get("userTimezone"))
    _read_model(plan, settings, agent)
    _read_keys(plan, plan.root / "agents" / id / "agent", state, settings)
    _read_channels(plan, settings, state)
    connections.add_servers(plan, dig(settings, "mcp.servers"))
    connections.add_variables(plan)
    _read_jobs(plan, state, id, agent, workspace)
    _read_conversations(plan, plan.root / "agents" / id)


def _main_agent(plan: Plan, settings: Any) -> tuple[str, dict[str, Any]]:
    agents = dig(settings, "agents.entries") or {agent["id"]: agent for agent in dig(settings, "agents.list") or ()}
    id = next((id for id, agent in agents.items() if agent.get("default")), next(iter(agents), "main"))
    for other in sorted(agents.keys() - {id}):
        plan.leave(f"The agent {other}", f"agentd is one assistant, and takes over from {id}.")
    return id, {**(dig(settings, "agents.defaults") or {}), **agents.get(id, {})}


def _read_model(plan: Plan, settings: Any, agent: dict[str, Any]) -> None:
    if isinstance(chosen := dig(agent, "model.primary") or agent.get("model"), str):
        name, model = chosen.split("/", 1) if "/" in chosen else ("anthropic", chosen)
        server = (dig(settings, "models.providers") or {}).get(name, {})
        provider, is_anthropic = connections.provider_named(name), server.get("api") == "anthropic-messages"
        connections.add_model(plan, provider, model, server.get("baseUrl"), server.get("apiKey"), is_anthropic)
    if dig(agent, "model.fallbacks"):
        plan.leave("The fallback models", "Name them with `agentd set fallback_models`.")


def _read_keys(plan: Plan, folder: Path, state: Path, settings: Any) -> None:
    servers = dig(settings, "models.providers") or {}
    for name, server in servers.items():
        connections.add_provider_key(
            plan, connections.provider_named(name), server.get("apiKey"), server.get("baseUrl")
        )
    own = rows(plan, folder / "openclaw-agent.sqlite", "auth_profile_store")
    stores = [json.loads(row["store_json"]) for row in own]
    shared = rows(plan, state, "config_machine_state")
    stores += [json.loads(row["value_json"]) for row in shared if row["state_key"] == "authProfiles.store"]
    for store in (*stores, document(plan, folder / "auth-profiles.json")):
        for name, profile in (dig(store, "profiles") or {}).items():
            if profile.get("type") == "api_key":
                key, url = profile.get("key") or profile.get("keyRef"), dig(servers.get(profile["provider"]), "baseUrl")
                connections.add_provider_key(plan, connections.provider_named(profile["provider"]), key, url)
            else:
                plan.leave(f"The sign-in {name}", connections.OAUTH)


def _read_channels(plan: Plan, settings: Any, state: Path) -> None:
    paired = list(rows(plan, state, "channel_pairing_allow_entries"))
    for name, given in (settings.get("channels") or {}).items():
        if name in ("defaults", "modelByChannel") or dig(given, "enabled") is False:
            continue
        with plan.attempt(f"The channel {name}"):
            accounts = given.get("accounts") or {"default": {}}
            account = "default" if "default" in accounts else next(iter(accounts))
            for other in sorted(accounts.keys() - {account}):
                plan.leave(f"The {name} account {other}", "agentd has one bot on each channel.")
            channel = given | accounts[account]
            tokens = {"token": channel.get("botToken") or channel.get("token")}
            if name == "slack":
                tokens = {"bot_token": channel.get("botToken"), "app_token": channel.get("appToken")}
            allowed = [*(channel.get("allowFrom") or dig(channel, "dm.allowFrom") or ())]
            allowed += [row["entry"] for row in paired if (row["channel_key"], row["account_id"]) == (name, account)]
            for file in (f"{name}-allowFrom.json", f"{name}-{account}-allowFrom.json"):
                allowed += document(plan, plan.root / "credentials" / file).get("allowFrom", ())
            connections.add_channel(plan, name, tokens, allowed)
            if any(map(channel.get, ("groups", "guilds", "channels"))):
                plan.leave(f"The groups on {name}", "Allow each again from the group itself.")


def _read_jobs(plan: Plan, state: Path, id: str, agent: dict[str, Any], workspace: Path) -> None:
    jobs = [json.loads(row["job_json"]) for row in rows(plan, state, "cron_jobs")]
    scratch = {row["job_id"]: row["content"] for row in rows(plan, state, "cron_job_scratch")}
    checklist = reading.markdown(plan, workspace / "HEARTBEAT.md")
    for job in jobs or document(plan, plan.root / "cron/jobs.json").get("jobs", ()):
        with plan.attempt(f"The job {dig(job, 'name')}"):
            if (job.get("agentId") or id) != id:
                raise UserError(f"It belongs to the agent {job['agentId']}.")
            if dig(job, "payload.kind") == "heartbeat":
                checklist = scratch.get(job["id"]) or checklist
            else:
                reading.add_job(plan, _job(job))
    with plan.attempt("The heartbeat"):
        _add_heartbeat(plan, agent.get("heartbeat") or {}, checklist)


def _add_heartbeat(plan: Plan, settings: dict[str, Any], checklist: str) -> None:
    every, hours = parse_duration(settings.get("every") or "30m"), settings.get("activeHours") or {}
    job = Job("heartbeat", f"{settings.get('prompt') or ''}\n{checklist}", every=every or 1800, paused=not every)
    start, end, zone = hours.get("start", "00:00"), hours.get("end", "24:00"), hours.get("timezone")
    if hours and (cron := _cron_between(start, end, int(every or 1800) // 60)):
        job = replace(job, every=None, cron=cron, zone=None if zone in ("user", "local") else zone)
    reading.add_checklist(plan, job, f", but only between {start} and {end}" if hours and job.every else "")


def _cron_between(start: str, end: str, every: int) -> str | None:
    """Spares the calls outside a heartbeat's hours, if cron can say when it is due. `every` is in minutes."""
    first, last = (int(clock[:-3]) * 60 + int(clock[-2:]) for clock in (start, end))
    times = {divmod(minute % 1440, 60) for minute in range(first, last + (1440 if last < first else 0), every or 1)}
    hours, minutes = sorted({hour for hour, _ in times}), sorted({minute for _, minute in times})
    if not times or len(times) != len(hours) * len(minutes):
        return None
    return f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"


def _job(job: dict[str, Any]) -> Job:
    schedule, payload = job["schedule"], job["payload"]
    if re.match(r"memory-core:|skill-collection-review:", job.get("declarationKey") or ""):
        raise UserError("It is OpenClaw's own housekeeping.")
    if payload["kind"] not in ("agentTurn", "systemEvent") or job.get("trigger"):
        raise UserError("It runs a command or a script. Ask agentd to write it as a function.")
    if dig(job, "delivery.mode") == "webhook":
        raise UserError("It reports to a webhook. Ask agentd to write it as a function.")
    when: dict[str, Any]
    match schedule["kind"]:
        case "at":
            when = {"at": reading.moment(schedule.get("at") or schedule["atMs"] / 1000)}
        case "every":
            when = {"every": schedule["everyMs"] / 1000}
        case "cron":
            when = {"cron": reading.cron(schedule["expr"], seconds_last=False), "zone": schedule.get("tz")}
        case other:
            raise UserError(f"agentd has no schedule of the kind {other!r}.")
    is_quiet = payload["kind"] == "agentTurn" and dig(job, "delivery.mode") == "none"
    text = (payload.get("message") or payload.get("text") or "") + (reading.QUIET if is_quiet else "")
    route = f"{dig(job, 'delivery.channel')}:{to.rpartition(':')[2]}" if (to := dig(job, "delivery.to")) else ""
    return Job(job["id"], text, paused=job.get("enabled") is False, route=route, **when)


def _read_conversations(plan: Plan, folder: Path) -> None:
    for row in rows(plan, folder / "agent/openclaw-agent.sqlite", "transcript_events", EVENTS):
        with plan.attempt(f"A message of {row['session_key']}"):
            try:
                event = json.loads(row["event_json"] or pyzstd.decompress(row["event_zstd"]))
            except pyzstd.ZstdError:
                raise UserError("It is damaged.") from None
            _add_event(plan, row["session_key"], event)
    for file in sorted(folder.glob("sessions/*.jsonl")):
        with plan.attempt(file):
            for event in reading.json_lines(plan, file):
                _add_event(plan, file.stem, event)


def _add_event(plan: Plan, session: str, event: dict[str, Any]) -> None:
    if event.get("type") == "message":
        message, origin = event["message"], event["message"].get("__openclaw")
        is_owner = plan.is_owner(dig(origin, "transport.channel"), dig(origin, "senderId"))
        is_owner = (is_owner or dig(origin, "senderIsOwner") is True) and not re.search(":(group|channel):", session)
        reading.add_message(plan, session, message["role"], message.get("content"), event["timestamp"], is_owner)
