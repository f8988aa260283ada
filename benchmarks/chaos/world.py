"""The daemon, what it talks to, and the folder in which its commands and functions leave evidence."""

import ctypes
import logging
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil

from agentd.durable import Engine
from agentd.errors import UserError
from agentd.safety.sandbox.reaper import PR_SET_CHILD_SUBREAPER
from agentd.safety.store import ApprovalStore
from agentd.service import connection
from agentd.storage.config import Settings
from benchmarks.chaos.clock import Clock
from benchmarks.chaos.mail import ME
from benchmarks.chaos.mind import Mind
from benchmarks.chaos.power import Disk
from benchmarks.chaos.remotes import Discord, Model, Slack, Telegram
from benchmarks.chaos.shop import Shop
from tests.support import calendars, mail_servers
from tests.support.harness import AGENTD, Daemon, is_gone

LEASE = 2  # seconds, so that a pause can outlast it
TELEGRAM_CHATS, SLACK_CHATS = (41, 42), ("D1", "D2")
QUIET_CHAT = 43  # on Telegram. It gets the notices, and the owner seldom writes there
DISCORD_CHATS = ("51", "52")  # each has the id of its owner


def eventually(condition, seconds):
    """Whether it came true in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


class World:
    def __init__(self, folder, mail, seed, without=None, slow_syncs=False):
        # Whatever loses its parent becomes our child, so no orphan can hide.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
        self.folder, self.evidence = folder, folder / "evidence"
        self.evidence.mkdir()
        self.mail, self._own_children = mail, psutil.Process().children()
        self._stack, self.failed_runs = ExitStack(), {}
        logging.getLogger("radicale").setLevel(logging.ERROR)
        self.calendar = self._stack.enter_context(calendars.Radicale(folder).running())
        self.shop = Shop(self.evidence)
        self.mind = Mind(self.evidence, self.shop.url)
        self.model = Model(self.mind, seed).start()
        self.platforms = {"telegram": Telegram(seed), "slack": Slack(seed), "discord": Discord(seed)}
        self.daemon = Daemon(folder, self.model)
        for platform in self.platforms.values():
            self.daemon.env |= platform.start().env
        for chat in DISCORD_CHATS:
            self.platforms["discord"].direct(chat, id=chat)
        self.daemon.env |= {
            "AGENTD_DISCORD__OWNERS": ",".join(DISCORD_CHATS),
            "AGENTD_TELEGRAM__OWNERS": ",".join(map(str, (*TELEGRAM_CHATS, QUIET_CHAT))),
            "AGENTD_DEFAULT_CHAT": f"telegram:{QUIET_CHAT}",
            "AGENTD_LIMITS__MEMORY_MB": "1000",  # the browser needs more than half of it
            "AGENTD_LIMITS__PROCESSES": "300",
            "AGENTD_SLACK__OWNERS": ",".join(chat.replace("D", "U") for chat in SLACK_CHATS),
            "AGENTD_ALLOW_PRIVATE": self.shop.host,
            "AGENTD_FOLDERS": str(self.evidence),
            "AGENTD_RUNS__LEASE": str(LEASE),
            "AGENTD_CONTEXT_WINDOW": "4500",
            "AGENTD_HEARTBEAT__EVERY": "1s",
            "AGENTD_HEARTBEAT__MIN_BYTES": "0",
            "AGENTD_BUDGET__DAILY_DOLLARS": "1000000",
        }
        self.disk = Disk(folder, self.daemon.home, slow_syncs)
        self.daemon.env |= self.disk.env
        self.clock = Clock(folder, self.daemon.env)
        self.program = [sys.executable, "-m", f"benchmarks.chaos.without_{without}"] if without else [AGENTD]

    def set_up(self):
        """As the owner does, before the first start."""
        (urls, certificate), home, calendar = self.mail.account(), self.daemon.home, self.calendar
        (authority := self.folder / "ca.crt").write_text(certificate)
        self.daemon.env["SSL_CERT_FILE"] = str(authority)
        home.create()
        (home.workspace / "MEMORY.md").write_text("- The owner likes cafés.\n", "utf-16")
        commands = {
            ("mail", "add", ME, "--imap", urls["imap"], "--smtp", urls["smtp"]): mail_servers.PASSWORD,
            ("calendar", "add", calendar.url, "--user", calendar.user): calendars.PASSWORD,
            ("secrets", "set", "CHAT_ID"): f"telegram:{TELEGRAM_CHATS[0]}",  # which must not be redacted from routes
        }
        for arguments, input in commands.items():
            done = self.daemon.cli(*arguments, input=input)
            assert not done.returncode, done.stderr

    def redis(self):
        return connection.reach(self.daemon.home, Settings(), timeout=1)

    def runs(self, *statuses):
        """Only to explain a violation. Nothing if Redis is away."""
        with suppress(UserError), self.redis() as redis:
            return [run for status in statuses for run in Engine(redis).runs(status=status)]
        return []

    def questions(self):
        """Those that hold up work, in any chat."""
        with suppress(UserError), self.redis() as redis:
            return [request for request in ApprovalStore(Engine(redis)).all() if request.run]
        return []

    def tidy(self):
        """Call it now and then: the disk is small, and finished runs do not stay on record."""
        self.disk.free_space()
        self.failed_runs |= {run.id: run for run in self.runs("failed")}

    def launch(self):
        with (self.folder / "stderr").open("a") as stderr:
            options = {"env": self.daemon.env, "stderr": stderr, "start_new_session": True}
            self.daemon.process = subprocess.Popen([*self.program, "run"], **options)

    def lines(self, pattern):
        return [line for file in self.evidence.glob(pattern) for line in file.read_text().splitlines()]

    def orphans(self):
        """The living processes that have lost their parent. The dead ones are reaped."""
        found = []
        for child in psutil.Process().children():
            if child.pid != self.daemon.process.pid and child not in self._own_children:
                with suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)
                found += [] if is_gone(child) else [child]
        return found

    def close(self):
        for child in set(psutil.Process().children()) - set(self._own_children):
            with suppress(psutil.NoSuchProcess):
                is_dead = child.status() == psutil.STATUS_ZOMBIE  # there may be thousands, and a search is slow
                for process in [] if is_dead else [child, *child.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        self._stack.close()
