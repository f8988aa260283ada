"""`agentd import`, on small homes in the three layouts."""

import json
import os
import pty
import sqlite3
import subprocess
import time

import pytest
import pyzstd

from agentd.errors import UserError
from agentd.service import build, importing
from agentd.service.importing import applying, reading, undoing
from tests.reminders.test_reach import run_now
from tests.support.harness import AGENTD, Daemon
from tests.support.scripted.model import call, in_turn
from tests.support.scripted.telegram import ScriptedTelegram

KEY, TOKEN, SERVER_KEY = "sk-or-v1-0123456789", "123456:bot-token-value", "server-key-value"
SKILL = "---\nname: {}\ndescription: Use it for {}.\n---\nDo it well.\n"


@pytest.fixture
def world(world, monkeypatch):
    for name in [name for name in os.environ if name.endswith(("_API_KEY", "_BASE_URL")) and "ANTHROPIC" not in name]:
        monkeypatch.delenv(name)
    return world()


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return root


def database(path, **tables):
    """It is returned open, as a running assistant keeps it, with its rows still in the write-ahead log."""
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path, isolation_level=None)
    db.execute("PRAGMA journal_mode = WAL")
    for table, rows in tables.items():
        db.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join(f':{name}' for name in rows[0])})", rows)
    return db


def claw_job(id, schedule, kind="agentTurn", **more):
    job = {"id": id, "name": id, "schedule": schedule, "payload": {"kind": kind, "message": f"Do {id}"}, **more}
    return {"job_json": json.dumps(job)}


def claw_event(seq, role, text, sender=None, packed=False):
    origin = {"senderId": sender, "transport": {"channel": "telegram"}}
    message = {"role": role, "content": [{"type": "text", "text": text}], "__openclaw": origin}
    event = json.dumps({"type": "message", "timestamp": "2026-03-04T10:00:00.000Z", "message": message})
    stored = (None, pyzstd.compress(event.encode())) if packed else (event, None)
    return {"session_id": "s", "seq": seq, "created_at": seq, "event_json": stored[0], "event_zstd": stored[1]}


@pytest.fixture
def openclaw(tmp_path):
    settings = f"""{{ // JSON5
      agents: {{defaults: {{model: {{primary: "openrouter/a/b"}}, userTimezone: "Europe/Oslo"}}}},
      channels: {{telegram: {{botToken: "${{BOT}}", allowFrom: ["tg:42", "*"]}}, whatsapp: {{}}}},
      mcp: {{servers: {{notes: {{command: "sh", args: ["--token", "{SERVER_KEY}"], env: {{MODE: "fast"}}}}}}}},
    }}"""
    profiles = {"a": {"type": "api_key", "provider": "openrouter", "key": KEY}, "b": {"type": "oauth", "access": "oa"}}
    files = {
        "openclaw.json": settings,
        ".env": f"\ufeffexport BOT='{TOKEN}'\r\n",
        "agents/main/agent/auth-profiles.json": {"profiles": profiles},
        "workspace/SOUL.md": "Be dry.\r\n",
        "workspace/AGENTS.md": "Never book flights.",
        "workspace/MEMORY.md": f"# Facts\n\n- Keeps a tortoise\n- The router key is {KEY}\n",
        "workspace/memory/2026-03-04.md": "- 09:15 Bought lettuce\n",
        "workspace/skills/packing/SKILL.md": SKILL.format("packing", "trips"),
        "workspace/skills/broken/SKILL.md": "no front matter",
    }
    root = make(tmp_path / ".openclaw", files)
    jobs = [
        claw_job("six", {"kind": "cron", "expr": "15 30 8 * * 1-5", "tz": "Asia/Tokyo"}),
        claw_job("interval", {"kind": "every", "everyMs": 5_400_000}, enabled=False),
        claw_job("past", {"kind": "at", "at": "2020-01-01T00:00:00Z"}),
        claw_job("wrong", {"kind": "cron", "expr": "61 * * * *"}),
        claw_job("script", {"kind": "every", "everyMs": 60_000}, "command"),
        claw_job("beat", {"kind": "every", "everyMs": 1_800_000}, "heartbeat"),
    ]
    scratch = [{"job_id": "beat", "content": "- Check the backup"}]
    database(root / "state/openclaw.sqlite", cron_jobs=jobs, cron_job_scratch=scratch).close()
    events = [
        claw_event(1, "user", "zebra mine", "42", packed=True),
        claw_event(2, "assistant", "zebra reply"),
        claw_event(3, "user", "zebra stranger", "7"),
        claw_event(4, "user", "[Forwarded from X]\nzebra forwarded", "42"),
    ]
    windows = [{"session_id": "s", "session_key": "agent:main:main"}]
    database(
        root / "agents/main/agent/openclaw-agent.sqlite", transcript_events=events, session_windows=windows
    ).close()
    return root


def move_in(world, root, keys=True):
    plan = importing.read(root)
    return applying.apply(world.app, plan, keys), "\n".join(plan.left_out)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def jobs_of(world):
    return {reminder.text.split("\n")[-1]: reminder for reminder in world.app.reminders.all()}


def trust_of(world, word):
    return {note.text: not note.outside for note in world.app.memory.search(word).notes if note.role}


def test_openclaw_arrives_and_what_does_not_is_named(world, openclaw):
    before = contents(openclaw)
    _, left_out = move_in(world, openclaw)
    assert contents(openclaw) == before
    world.ask("Who am I?")
    assert all(text in str(world.last.system) for text in ("Be dry.", "Never book flights.", "tortoise", "packing"))
    assert world.app.memory.search("lettuce").notes[0].at == "2026-03-04 09:15"
    assert not list(world.app.memory.backlog.waiting())
    jobs = jobs_of(world)
    assert jobs.keys() == {"Do six", "Do interval", "- Check the backup"}
    assert f"{jobs['Do six'].local(jobs['Do six'].due):%H:%M:%S %Z}" == "08:30:15 JST"
    assert (jobs["Do interval"].timetable.every, jobs["Do interval"].paused) == (5400, True)
    assert all(job.due > time.time() and not job.exposed and job.route == "telegram:42" for job in jobs.values())
    settings = build.load_settings(world.home)
    assert (settings.model, settings.timezone) == ("openrouter:a/b", "Europe/Oslo")
    assert (settings.telegram.token, settings.telegram.owners) == (TOKEN, ["42"])
    servers = world.app.mcp.servers
    assert servers.launch(servers.find("notes")).command == ["sh", "--token", SERVER_KEY]
    assert set(world.app.secrets.stored().values()) == {KEY, SERVER_KEY}
    trusted = {text.split()[-1]: is_trusted for text, is_trusted in trust_of(world, "zebra").items()}
    assert trusted == {"mine": True, "reply": False, "stranger": False, "forwarded": False}
    for name in ("past", "wrong", "script", "broken", "whatsapp", "* on telegram", "sign-in b"):
        assert name in left_out


def test_without_consent_no_key_arrives_and_a_later_import_brings_them(world, openclaw):
    _, left_out = move_in(world, openclaw, keys=False)
    everything = b"".join(contents(world.home.root).values()).decode(errors="replace")
    everything += left_out + str(importing.read(openclaw).preview())
    assert not [key for key in (KEY, TOKEN, SERVER_KEY) if key in everything]
    assert "--keys" in left_out
    move_in(world, openclaw)
    assert world.app.secrets.get("OPENROUTER_API_KEY") == KEY
    assert not world.app.mcp.servers.problem("notes")


def test_a_second_import_adds_only_what_is_new(world, openclaw):
    move_in(world, openclaw)
    with world.app.engine.batch() as tx:
        world.app.reminders.cancel(tx, jobs_of(world)["Do six"])
    world.file("MEMORY.md", "- Has a pet tortoise\n")
    assert not move_in(world, openclaw)[0]
    make(openclaw, {"workspace/MEMORY.md": "# Facts\n\n- Keeps a tortoise\n- Plays the oboe\n"})
    assert move_in(world, openclaw)[0] == {"files": 1}
    assert world.app.memory.logs.read("MEMORY.md") == "- Has a pet tortoise\n\n- Plays the oboe\n"


def test_a_used_home_keeps_its_own_through_import_and_undo(world, openclaw):
    world.file("SOUL.md", "Be kind.\n")
    build.save_settings(world.home, {"timezone": "Asia/Seoul"})
    before = contents(world.home.workspace)
    assert "timezone" in move_in(world, openclaw)[1]
    build.save_settings(world.home, {"model": "openai:later"})
    soul = world.home.workspace / "SOUL.md"
    soul.write_text(soul.read_text() + "Be brief.\n")
    assert trust_of(world, "zebra")
    undoing.undo(world.app)
    assert contents(world.home.workspace) == before | {soul: b"Be kind.\nBe brief.\n"}
    settings = build.load_settings(world.home)
    assert (settings.timezone, settings.model, settings.telegram.token) == ("Asia/Seoul", "openai:later", None)
    assert not (jobs_of(world) or world.app.secrets.stored() or world.app.mcp.servers.active())
    assert not trust_of(world, "zebra")
    with pytest.raises(UserError, match="no import"):
        undoing.undo(world.app)
    assert move_in(world, openclaw)[0]["jobs"] == 3


def test_a_large_memory_is_searchable_with_its_vital_facts_in_the_prompt(world, tmp_path):
    filler = [f"## Topic {number}\n- Shelf {number} holds the box item{number}" for number in range(900)]
    memory = "\n".join([*filler[:500], "- Name: Ada\n- Allergic to nuts", *filler[500:]])
    move_in(world, make(tmp_path, {"openclaw.json": {}, "workspace/MEMORY.md": memory}))
    kept = world.app.memory.logs.read("MEMORY.md")
    assert len(kept) <= world.app.settings.memory.budget and "Name: Ada" in kept and "Allergic to nuts" in kept
    assert world.app.memory.logs.read("memory/openclaw/MEMORY.md") == memory + "\n"
    assert "item123" not in kept and "item123" in world.app.memory.search("item123").notes[0].text


def test_hermes_is_read_while_it_writes(world, tmp_path):
    job = {"id": "a", "prompt": "Water", "deliver": "origin", "schedule": {"kind": "cron", "expr": "30 8 * * * 15"}}
    files = {
        "config.yaml": "model: {provider: custom, default: m, base_url: 'http://llm.test/v1', api_key: own-key}\n"
        "timezone: Asia/Tokyo\nskills: {disabled: [unused]}",
        ".env": "SLACK_BOT_TOKEN=xoxb-1\nSLACK_APP_TOKEN=xapp-1\nSLACK_ALLOWED_USERS=U1\n"
        "DISCORD_BOT_TOKEN=d.1\nDISCORD_ALLOWED_USERS=8, 9\nANTHROPIC_API_KEY=sk-ant-oat01",
        "memories/USER.md": "Name: Ada\n§\nLikes\ntea",
        "skills/travel/packing/SKILL.md": SKILL.format("packing", "trips"),
        "skills/unused/SKILL.md": SKILL.format("unused", "nothing"),
        "cron/jobs.json": {"jobs": [job, {"id": "b", "name": "shapeless"}]},
    }
    root = make(tmp_path / ".hermes", files)
    sessions = [{"id": kind, "source": "slack", "user_id": "U1", "chat_type": kind} for kind in ("dm", "group")]
    messages = [
        {"id": id, "session_id": kind, "role": "user", "content": f"zebra {kind}", "timestamp": 1.7e9}
        for id, kind in enumerate(("dm", "group"))
    ]
    running = database(root / "state.db", sessions=sessions, messages=messages)
    running.executescript("BEGIN IMMEDIATE; DELETE FROM messages")
    added, left_out = move_in(world, root)
    running.close()
    assert trust_of(world, "zebra") == {"zebra dm": True, "zebra group": False}
    assert world.app.memory.logs.read("USER.md") == "- Name: Ada\n- Likes tea\n"
    timetable, settings = jobs_of(world)["Water"].timetable, build.load_settings(world.home)
    assert (timetable.cron, timetable.zone) == ("15 30 8 * * *", "Asia/Tokyo")
    assert (settings.model, settings.openai_url) == ("openai-chat:m", "http://llm.test/v1")
    assert (settings.slack.app_token, settings.slack.owners) == ("xapp-1", ["U1"])
    assert (settings.discord.token, settings.discord.owners) == ("d.1", ["8", "9"])
    assert world.app.secrets.stored() == {"OPENAI_API_KEY": "own-key"}
    assert added["skills"] == 1 and all(name in left_out for name in ("shapeless", "unused", "OAuth"))


def nanobot(folder, checklist="", seconds=1800, **settings):
    heartbeat = f"# Tasks\n<!-- - an example -->\n## Active Tasks\n{checklist}\n## Completed\n- Old"
    files = {
        "config.json": {"gateway": {"heartbeat": {"intervalS": seconds}}, **settings},
        "workspace/HEARTBEAT.md": heartbeat,
        "workspace/memory/MEMORY.md": "- Keeps a tortoise",
        "workspace/memory/history.jsonl": '{"timestamp": "2026-03-04 10:00", "content": "zebra summary"}\n{"cut',
    }
    return make(folder / ".nanobot", files)


def test_nanobot_with_an_empty_checklist_schedules_nothing(world, tmp_path):
    agents, providers = {"defaults": {"model": "anthropic/claude-x"}}, {"openrouter": {"apiKey": KEY}}
    move_in(world, nanobot(tmp_path, "- [x] Done\n- [ ]", agents=agents, providers=providers))
    assert not jobs_of(world)
    assert build.load_settings(world.home).model == "openrouter:anthropic/claude-x"
    assert trust_of(world, "zebra") == {"zebra summary": False}


@pytest.mark.parametrize("word", ["HEARTBEAT_OK", "`NO_REPLY`", '"[SILENT]"'])
def test_a_checklist_is_told_our_way_to_keep_silent_until_something_needs_attention(world, tmp_path, word):
    move_in(world, nanobot(tmp_path, f"- Check the backup. If it ran, reply {word}."))
    world.model.when(lambda request: "Check the backup" in request.text, in_turn(call("end_silently"), "It failed."))
    for _ in range(2):
        run_now(world)
    assert "If it ran, reply nothing (call `end_silently`)." in world.last.text
    assert world.said() == ["It failed."]


@pytest.mark.parametrize(
    ("every", "start", "end", "cron"),
    [
        ("30m", "08:00", "11:00", "0,30 8,9,10 * * *"),
        ("2h", "22:15", "03:00", "15 0,2,22 * * *"),
        ("45m", "08:00", "24:00", None),
    ],
)
def test_a_heartbeat_keeps_to_its_hours(tmp_path, every, start, end, cron):
    heartbeat = {"every": every, "activeHours": {"start": start, "end": end, "timezone": "Asia/Tokyo"}}
    files = {"openclaw.json": {"agents": {"defaults": {"heartbeat": heartbeat}}}, "workspace/HEARTBEAT.md": "- Look"}
    (job,) = importing.read(make(tmp_path, files)).jobs
    assert (job.cron, job.zone, job.every) == ((cron, "Asia/Tokyo", None) if cron else (None, None, 2700))
    assert (f"between {start} and {end}" in job.text) == (not cron)


def test_a_key_never_goes_to_a_server_that_it_was_not_for(world, tmp_path):
    world.app.secrets.set("OPENAI_API_KEY", "the-owners-own")
    providers = {name: {"apiKey": KEY + name, "apiBase": "https://llm.test/v1"} for name in ("custom", "anthropic")}
    move_in(world, nanobot(tmp_path, agents={"defaults": {"model": "m", "provider": "custom"}}, providers=providers))
    assert build.load_settings(world.home).openai_url is None
    assert world.app.secrets.stored() == {"OPENAI_API_KEY": "the-owners-own"}


@pytest.mark.parametrize("model", [None, "openai:mine"])
def test_openais_key_and_another_servers_are_never_swapped(world, tmp_path, model):
    build.save_settings(world.home, {"model": model})
    providers = {"custom": {"apiBase": "https://llm.test/v1", "apiKey": model and "other"}, "openai": {"apiKey": KEY}}
    move_in(world, nanobot(tmp_path, agents={"defaults": {"model": "m", "provider": "custom"}}, providers=providers))
    assert not world.app.secrets.stored()


@pytest.mark.parametrize("given", ["0 30 8 * * ?", " 30 8  * * *"])
def test_cron_keeps_five_fields_where_it_can(given):
    assert reading.cron(given, seconds_last=False) == "30 8 * * *"


def test_from_no_home_to_a_checklist_that_runs(tmp_path):
    daemon = Daemon(tmp_path)
    daemon.env["HOME"] = str(tmp_path)
    try:
        assert "Name the folder" in daemon.cli("import", tmp_path).stderr
        nanobot(tmp_path, "- Check the backup", seconds=1)
        refused = daemon.cli("import")
        assert "--yes" in refused.stderr and "MEMORY.md" in refused.stdout and not daemon.home.exists()
        assert "Stop nanobot" in daemon.cli("import", "--yes").stdout
        daemon.model.when(lambda request: "Check the backup" in str(request.body), "The backup failed.")
        daemon.start()
        daemon.heard("main", "The backup failed.")
        assert "tortoise" in str(daemon.model.requests[0].system)
    finally:
        daemon.close()


def test_a_running_daemon_takes_an_import_over_and_keeps_its_own(fresh, tmp_path):
    with ScriptedTelegram(limits=False) as telegram:
        channels = {"telegram": {"enabled": True, "token": telegram.token, "allowFrom": ["42"]}}
        root = nanobot(tmp_path, "- Check the backup", seconds=1, channels=channels)
        make(root, {"workspace/skills/packing/SKILL.md": SKILL.format("packing", "trips")})
        fresh.model.when(lambda request: "Scheduled task" in request.text, "The backup failed.")
        fresh.start(AGENTD_TELEGRAM__API_URL=telegram.url)
        fresh.use(call("write", path="MEMORY.md", content="- Plays the oboe\n"), "main")
        fresh.use(call("schedule", cron="0 0 29 2 *", say="Leap"), "main")
        assert not fresh.http("GET", "/api/memory/search?q=zebra")[1]["results"]

        done = fresh.cli("import", root, "--yes", "--keys")
        assert "Stop nanobot now" in done.stdout, done.stderr
        telegram.heard(42, "The backup failed.")
        fresh.model.script("Who am I?", "A keeper of tortoises.")
        telegram.write(42, "Who am I?")
        telegram.heard(42, "A keeper")
        assert all(word in str(fresh.model.seen("Who am I?")[0].system) for word in ("oboe", "tortoise", "packing"))
        fresh.model.script("And in a chat from before?", "The same.")
        fresh.ask("main", "And in a chat from before?")
        assert "tortoise" in str(fresh.model.seen("And in a chat from before?")[0].body)
        assert fresh.http("GET", "/api/memory/search?q=zebra")[1]["results"]

        assert "1 job" in fresh.cli("import", "--undo").stdout
        assert [reminder.text for reminder in fresh.app.reminders.all()] == ["Leap"]
        assert (fresh.workspace / "MEMORY.md").read_text() == "- Plays the oboe\n"


def test_setup_offers_it_and_asks_about_keys(tmp_path):
    daemon = Daemon(tmp_path)
    nanobot(tmp_path, providers={"openrouter": {"apiKey": KEY}})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\ny\ny\n" + b"\n" * 12)
    try:
        env = daemon.env | {"HOME": str(tmp_path)}
        subprocess.run([AGENTD, "setup"], env=env, stdin=terminal, stderr=terminal, timeout=90, check=True)
        assert b"Copy its keys" in os.read(keyboard, 4000)
        assert "tortoise" in (daemon.workspace / "MEMORY.md").read_text() and KEY in daemon.home.secrets.read_text()
    finally:
        os.close(keyboard)
        os.close(terminal)
        daemon.close()
