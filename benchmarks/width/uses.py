"""What is timed. Each function leaves the home fit for the next round."""

import json
import os
import time

from agentd.loop.models import TURN
from benchmarks.width import console
from benchmarks.width.homes import LONG, QUERIES, function_source, text
from tests.support.harness import unique, until
from tests.support.mcp_servers import configure, scripted
from tests.support.scripted.model import call
from tests.support.trusting import begin, expose, question

LEFT_OUT = {
    "agentd chat": "interactive; it uses the routes of `agentd ask`",
    "agentd setup": "interactive, and installs programs",
    "agentd service install": "changes the machine's services",
    "agentd service uninstall": "changes the machine's services",
    "agentd install": "downloads packages",
    "agentd update": "installs another version; its work on the home is `agentd backup`",
    "/update": "it does the work of `agentd update`",
    "agentd mcp login": "waits for a person at a browser",
    **dict.fromkeys(("/attach", "/group"), "exists only with a chat platform"),
    "agentd eval": "its time is the model's",
    "agentd gateway": "a part of `agentd run`",
    "agentd sidecar": "a part of `agentd run`",
    "agentd worker": "a part of `agentd run`; see benchmarks.crowd",
    "tool verdict": "ends a goal's review; see benchmarks.goals",
    "tool end_silently": "ends a scheduled task, and touches no data",
    "tool end_schedule": "offered only to a scheduled task; it does a part of `agentd schedules cancel`",
    "tool last_report": "offered only to a scheduled task, which reads its own last report",
    "tool trial": "offered only to a function's repair, where it runs that function",
    **console.LEFT_OUT,
}
CONVERSATION = "/api/conversations/{name}"


def turns(trial):
    daemon = trial.daemon
    for case, name in (("the long conversation", LONG), ("a new conversation", unique())):
        with trial.timing("A turn", case):
            daemon.ask(name, text())
    (daemon.workspace / "memory" / f"{time.strftime('%F', time.gmtime())}.md").touch()
    with trial.timing("A turn", "after a log has changed"):
        daemon.ask(LONG, text())


def routes(trial):
    cursor = trial.http(f"POST {CONVERSATION}/messages", {"text": text()}, name=LONG)["cursor"]
    next(event for event in trial.daemon.events(LONG, cursor) if event["type"] == "done")
    with trial.timing(f"GET {CONVERSATION}/events"):
        next(trial.daemon.events(LONG, cursor))
    trial.http(f"GET {CONVERSATION}/messages", name=LONG)
    completion = {"model": "agentd", "user": LONG, "messages": [{"role": "user", "content": text()}]}
    trial.http("POST /v1/chat/completions", completion)
    for path in ("/health", "/api/status", "/v1/models", "/v1/models/agentd", "/metrics"):
        trial.http(f"GET {path}")
    trial.http("GET /api/memory/context", source=f"conversations/{LONG}:5")
    for query in QUERIES[:20]:
        trial.http("GET /api/memory/search", q=query)
    run = trial.http("POST /hooks/{function}", {}, function="f0")["run"]
    until(lambda: trial.daemon.app.engine.get(run).finished)


def chat_commands(trial):
    for command in ("/status", "/usage", "/model", "/budget", "/help", "/grants", "/browser", "/stop", "/compact"):
        trial.say(command)
    trial.daemon.ask(LONG, text())  # it waits for the compaction
    for command in ("/accept", "/cancel", "/functions", "/login", "/packages", "/schedules", "/set"):
        trial.say(command)
    trial.say("/secret", f"CHAT_KEY {unique()}", chat=unique(), expect="Stored")
    trial.say("/bind", "CHAT_KEY example.com", chat=unique(), expect="may now go to")
    trial.say("/unbind", "CHAT_KEY example.com", chat=unique(), expect="no longer goes")
    trial.say("/logout", "chatgpt", chat=unique(), expect="Signing out")
    trial.say("/new")
    trial.daemon.ask(LONG, text())
    trial.say("/allow", "example.com")
    trial.say("/revoke", "example.com")
    for command in ("/approve", "/deny"):
        chat = unique()
        result = begin(trial.daemon, chat, expose(trial.daemon), call("write", path="USER.md", content=chat))
        question(trial.daemon, chat)
        trial.say(command, chat=chat)
        result()


def tools(trial):
    trial.tool("write", path="plain.txt", content="one")
    trial.tool("edit", path="plain.txt", old="one", new="two")
    trial.tool("read", path="plain.txt")
    trial.tool("send_file", path="plain.txt")
    trial.tool("grep", pattern="no such words")
    trial.tool("find", pattern="*.txt")
    trial.tool("bash", command="true")
    trial.tool("job")
    trial.tool("ask", question="Which?", choices=["this", "that"])
    trial.tool("remember", note=text())
    trial.tool("recall", query=QUERIES[0])
    trial.tool("skill", name="functions")
    trial.tool("delegate", task="Say ok")
    # The long conversation has read outside text by now, so these would wait there for the owner's approval.
    source = function_source("f0", unique())
    trial.tool("write", case="a function", path="functions/f0.py", content=source, chat=unique())
    trial.tool("run_function", name="f0", chat=unique())
    trial.tool("schedule", cron="0 0 29 2 *", say="Leap", chat=unique())
    trial.tool("schedules")
    trial.tool("set", key="budget.daily_dollars", value="50", chat=unique())
    for topic in trial.daemon.app.features.lookups:
        trial.tool("look_up", case=topic, topic=topic, chat=unique())


def outside_tools(trial):
    trial.site.page("/search", json.dumps({"results": []}), "application/json")
    trial.tool("web_search", query="basil", chat=unique())
    chat, url = unique(), trial.site.page("/page", text())
    trial.tool("web_fetch", url=url, chat=chat)
    configure(trial.daemon.home, scripted=scripted(readOnly=["*"]))
    trial.tool("mcp_search", query="filler", chat=unique())
    trial.tool("mcp_call", server="scripted", tool="record", arguments={"path": os.devnull}, chat=unique())


def _rests(trial, chat):
    until(lambda: trial.daemon.http("GET", f"/api/conversations/{chat}/goal")[1].get("status") == "waiting")


def _waiting_goal(trial):
    """The name of a conversation in which the model answers any goal by waiting."""
    chat = unique("goal")
    trial.daemon.model.script(chat, call("update_goal", status="waiting", until="1h"), "ok")
    return chat


def goals(trial):
    chat = _waiting_goal(trial)
    trial.http(f"POST {CONVERSATION}/goal", {"text": chat}, name=chat)
    _rests(trial, chat)
    trial.http(f"GET {CONVERSATION}/goal", name=chat)
    trial.http("GET /api/goals")
    trial.say("/goal", chat=chat)
    trial.tool("create_goal", objective=_waiting_goal(trial), chat=(other := unique()))
    _rests(trial, other)
    trial.tool("update_goal", status="paused", chat=other)
    for name in (chat, other):
        trial.daemon.command(name, "/goal clear")


def goal_commands(trial):
    chat = _waiting_goal(trial)
    trial.cli("goal set", chat, "-c", chat)
    _rests(trial, chat)
    trial.cli("goal list")
    for command, *more in (["show"], ["pause"], ["edit", "--check", "true"], ["budget", "$5"], ["resume"], ["clear"]):
        trial.cli(f"goal {command}", *more, "-c", chat)


def commands(trial):
    trial.cli("ask", text())
    for command in ("status", "pair", "usage", "logs", "doctor", "held list", "set", "sandbox clear"):
        trial.cli(command)
    trial.cli("console", "--no-browser")
    trial.cli("usage", "--by", "conversation", "--days", 400, case="400 days by conversation")


def run_commands(trial):
    trial.cli("runs list")
    for commands in (["runs show", "runs cancel", "runs retry"], ["held release"], ["held drop"]):
        with trial.daemon.app.engine.batch() as tx:
            tx.hold(id := tx.spawn(TURN, {"route": "", "tag": None}, conversation=unique()))
        for command in commands:
            trial.cli(command, id[:8])


def function_commands(trial):
    trial.cli("functions list")
    for command in ("show", "run", "logs", "pause", "resume", "history", "rollback", "trust"):
        trial.cli(f"functions {command}", "f0")


def memory_commands(trial):
    note = unique("secret")
    trial.daemon.use(call("remember", note=note), LONG)
    trial.say("/forget", note, chat=unique(), expect="Nothing is erased")
    trial.tool("forget", text=note, chat=unique())
    trial.cli("memory show")
    trial.cli("memory search", QUERIES[0])
    for command in ("distill", "history", "rollback"):
        trial.cli(f"memory {command}")
    trial.cli("memory forget", note, "--yes")


def schedule_commands(trial):
    id = trial.cli("schedules add", "--cron", "0 0 29 2 *", "--say", "Leap").split()[1].rstrip(":")
    trial.cli("schedules list")
    for command, *more in (["show"], ["change", "--say", "Jump"], ["pause"], ["resume"], ["cancel"]):
        trial.cli(f"schedules {command}", id, *more)


def skill_commands(trial):
    (folder := trial.daemon.home.root.with_name("tea")).mkdir(exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\nname: tea\ndescription: Makes tea.\n---\n{text()}\n")
    trial.cli("skills add", folder, "--replace")
    trial.cli("skills list")
    for command in ("show", "history", "remove", "rollback"):
        trial.cli(f"skills {command}", "tea")


def trust_commands(trial):
    trial.cli("secrets set", "KEY", unique())
    trial.cli("secrets list")
    for command in ("grant", "revoke"):
        trial.cli(f"secrets {command}", "KEY", "function:f0")
    trial.cli("secrets remove", "KEY")
    trial.cli("grants add", "example.com")
    trial.cli("grants list")
    trial.cli("grants pending")
    trial.cli("grants revoke", "example.com")


def mcp_commands(trial):
    server = scripted()
    trial.cli("mcp add", "more", "--", server["command"], *server["args"][:2])
    trial.cli("mcp list")
    trial.cli("login")
    trial.cli("logout", "chatgpt")
    trial.cli("mcp add", "hosted", f"{trial.site.url}/mcp")
    trial.cli("mcp logout", "hosted")
    trial.cli("mcp remove", "hosted")
    for command, *more in (["test"], ["grant", "f0"], ["revoke", "f0"], ["remove"]):
        trial.cli(f"mcp {command}", "more", *more)


def import_commands(trial):
    (folder := trial.daemon.home.root.with_name(".nanobot") / "workspace").mkdir(parents=True)
    folder.with_name("config.json").write_text("{}")
    for name in ("USER.md", "HEARTBEAT.md"):
        (folder / name).write_text(f"- {text()}\n")
    assert "1 file, 1 job" in trial.cli("import", folder.parent, "--yes")
    trial.cli("import", "--undo", case="undo")


def backup(trial):
    folder = trial.daemon.home.root.parent
    trial.cli("backup", archive := folder / f"{unique()}.tar.gz", timeout=600)
    trial.cli("restore", archive, env=trial.daemon.env | {"AGENTD_HOME": str(folder / unique())}, timeout=600)


def restart(trial):
    daemon = trial.daemon
    trial.cli("stop")
    daemon.process.wait()
    with trial.timing("agentd run", "to the first reply"):
        daemon.start()
        daemon.ask(LONG, text())


QUICK = turns, routes, chat_commands, tools, outside_tools, goals, console.visit
COMMANDS = commands, run_commands, function_commands, memory_commands, schedule_commands, skill_commands
COMMANDS += goal_commands, trust_commands, mcp_commands, import_commands, backup
