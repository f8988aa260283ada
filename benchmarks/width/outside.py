"""What is timed beyond the home: the opened folder, mail, calendars and the browser."""

import re

from agentd.browser.store import Profiles
from benchmarks import mail
from benchmarks.width.homes import WEEK, events, text
from tests.support import calendars
from tests.support.browsing import ref
from tests.support.harness import unique, until
from tests.support.scripted.model import call
from tests.support.trusting import begin, question

FIRST_COPY_TIMEOUT = 600
PORT = 8000  # inside the sandbox


def first_command(trial):
    """It waits for undo's copy of the opened folder. Another chat saves a file meanwhile."""
    daemon, chat = trial.daemon, unique()
    daemon.model.script(chat, call("bash", command="true"), "done")
    with trial.timing("tool bash", "the first one"):
        daemon.send(chat, chat)
        until(lambda: daemon.model.seen(chat))
        trial.tool("write", case="during the first command", path="early.txt", content="one", chat=unique())
        until(lambda: daemon.model.seen(chat)[-1].results, timeout=FIRST_COPY_TIMEOUT)
    assert not daemon.model.seen(chat)[-1].results[0].is_error


def folder(trial):
    chat, path, where = unique(), str(trial.project), {"case": "the opened folder"}
    trial.tool("write", chat=chat, **where, path=f"{path}/new.txt", content=chat)
    trial.tool("bash", chat=chat, **where, command=f"echo {chat} > {path}/0/0.txt")
    trial.say("/undo", "list", chat=chat, case="list", expect="/undo ")
    trial.say("/undo", chat=chat)
    assert chat not in (trial.project / "0/0.txt").read_text()
    trial.tool("grep", chat=chat, **where, pattern="no such words", path=path)
    trial.tool("find", chat=chat, **where, pattern="new.txt", path=path)


def mailbox(trial):
    daemon, chat = trial.daemon, unique()
    id = re.search(r"\[id=(.+?)\]", trial.tool("mail_search", chat=chat, case="the newest"))[1]
    assert "The lease" in trial.tool("mail_search", chat=chat, case="an old subject", query="lease")
    trial.tool("mail_read", chat=chat, id=id)
    trial.tool("mail_organize", chat=chat, ids=[id], action="flag")
    result = begin(daemon, chat := unique(), call("mail_send", to="bo@example.net", subject=chat, body=text()))
    question(daemon, chat)
    with trial.timing("tool mail_send", "from the approval"):
        daemon.command(chat, "/approve")
        assert "Sent to" in result().text


def calendar(trial):
    assert "2027-01-05 12" in trial.tool("calendar_list", chat=unique(), case="a week of CalDAV", **WEEK)
    chat = unique()
    trial.tool("calendar_change", chat=chat, case="create", action="create", title=chat, start="2027-01-06T18:00")
    trial.tool("calendar_change", chat=chat, case="cancel", action="cancel", title=chat, on="2027-01-06")


def browser(trial):
    chat, url = unique(), trial.site.page("/form", "<button onclick='this.remove()'>Pay</button>", "text/html")
    page = trial.tool("browser", chat=chat, case="start and open", says=url, action="open", url=url)
    trial.tool("browser", chat=chat, case="click", says=url, action="click", ref=ref(page, "Pay"))
    trial.tool("browser", chat=chat, case="close", action="close")


def preview(trial):
    chat, server = unique(), f"python3 -m http.server {PORT} --bind 127.0.0.1"
    trial.tool("bash", chat=chat, case="in the background", command=server, background=True)
    until(lambda: "Open" in trial.daemon.command(chat, f"/preview {PORT}"))
    trial.say("/preview", PORT, chat=chat, expect="Open")
    trial.cli("sandbox preview", PORT, "-c", chat)
    trial.daemon.command(chat, "/stop")


def undo_commands(trial):
    trial.daemon.use(call("write", path=str(trial.project / "new.txt"), content=unique()))
    trial.cli("undo", "list", case="list")
    trial.cli("undo")


def mail_commands(trial):
    trial.cli("mail list")
    trial.cli("mail remove", mail.ME)
    with trial.timing("agentd mail add"):
        mail.add_account(trial.daemon, trial.mail)


def add_calendar(trial):
    server = trial.radicale
    trial.cli("calendar add", server.url, "--user", server.user, "--name", "dav", input=calendars.PASSWORD)


def calendar_commands(trial):
    trial.cli("calendar list")
    trial.cli("calendar remove", "dav")
    with calendars.serving(calendars.answering("200 OK", calendars.ics(*events(trial.size)))) as url:
        trial.cli("calendar add", f"{url}/all.ics", "--name", "feed", case="a feed")
        assert "2027-01-05 12" in trial.tool("calendar_list", chat=unique(), case="a week of a feed", **WEEK)
    trial.cli("calendar remove", "feed")
    add_calendar(trial)


def browser_commands(trial):
    Profiles(trial.daemon.home).save("example.com", {"cookies": [], "origins": []})
    trial.cli("browser sessions")
    trial.cli("browser signout", "example.com")


QUICK = folder, mailbox, calendar, browser
COMMANDS = preview, undo_commands, mail_commands, calendar_commands, browser_commands
