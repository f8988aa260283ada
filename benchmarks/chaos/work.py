"""The owner's side: chats on each channel, webhooks and goals, each in a thread that waits for its answers."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException

from agentd.storage.files import read_text
from benchmarks.chaos.mind import numbers
from benchmarks.chaos.world import DISCORD_CHATS, QUIET_CHAT, SLACK_CHATS, TELEGRAM_CHATS

KINDS = ("plain", "plain", "command", "command", "note", "reminder", "file")
ERRANDS = ("order", "send", "event", "draft", "flood", "note", "memory", "processes", "picture")
FAILURE = "I could not finish"
FUNCTIONS = """
import os, time
from agentd import OutcomeUnknown, function

def append(file, line, seconds=0):
    with open(f"EVIDENCE/{file}", "a") as out:
        out.write(f"{line}\\n")
    time.sleep(seconds)

def unsafe(ctx, name, work=lambda name: append("effects", name, 0.1)):
    try:
        ctx.step(name, work, name)
    except OutcomeUnknown:
        ctx.step(f"unknown {name}", append, "unknown", name, retries=9)

def end(ctx, name, detail=""):
    ctx.step("end", append, "ended", f"{name} {detail}", retries=9)

@function(webhook=True)
def order(ctx):
    unsafe(ctx, f"pay-{ctx.input}")
    ctx.sleep(seconds=0.2)
    ctx.emit("paid", ctx.input)

@function(on="paid")
def ship(ctx):
    unsafe(ctx, f"ship-{ctx.input}")
    end(ctx, f"ship-{ctx.input}")

@function(on="mail.received")
def inbox(ctx):
    unsafe(ctx, f"read-{ctx.input['subject']}")
    end(ctx, f"read-{ctx.input['subject']}")

@function(webhook=True)
def notice(ctx):
    ctx.notify(f"notice-{ctx.input}")

def wait_for_calm(name):
    append("effects", name)
    while not os.path.exists("EVIDENCE/calm"):
        time.sleep(0.5)

@function(webhook=True, timeout="1h")
def linger(ctx):
    unsafe(ctx, f"linger-{ctx.input}", wait_for_calm)
    end(ctx, f"linger-{ctx.input}")

def slot(ctx, name):
    began = ctx.now()
    unsafe(ctx, f"{name}-{ctx.input['due']}")
    end(ctx, f"{name}-{ctx.input['due']}", began.timestamp())

@function(every="3s", overlap="queue")
def interval(ctx):
    slot(ctx, "interval")

@function(cron="* * * * *", overlap="queue")
def cron(ctx):
    slot(ctx, "cron")
"""


@dataclass
class Ask:
    number: str
    kind: str
    chat: "Chat"
    failures_before: int  # in its chat


@dataclass
class Chat:
    work: "Work"
    name: str  # of the conversation
    platform: object = None  # None for HTTP
    address: object = None

    def write(self, text, number):
        if not self.platform:
            self.work.http("POST", f"/api/conversations/{self.name}/messages", {"text": text, "id": number})
            return
        written = self.platform.write(self.address, text)
        if int(number) % 10 == 0:
            threading.Timer(1, self.platform.redeliver, [written]).start()

    def messages(self, limit=100_000):
        return self.work.http("GET", f"/api/conversations/{self.name}/messages?limit={limit}").get("messages", ())

    def record(self, limit=100_000):
        """What the daemon has said here by its own account."""
        return "\n".join(message["text"] for message in self.messages(limit) if message["role"] == "assistant")

    def seen(self, limit=100_000):
        """What the owner sees."""
        return "\n".join(self.platform.texts(self.address)[-limit:]) if self.platform else self.record(limit)


class Work:
    def __init__(self, world, seed):
        self.world, self.seed = world, seed
        self.asks, self.hooks, self.goals = [], [], []
        self.undone, self.approved, self.answers = set(), set(), 0  # the numbers of drafts and of mails, and a count
        self.waiting = {}  # since when each lane has waited, unless it waits for the faults to end
        self.over = threading.Event()  # nothing new is begun
        self.abandoned = threading.Event()
        self._numbers = itertools.count(1)
        self.chats = [Chat(self, f"http{number}") for number in range(3)]
        for name, addresses in (("telegram", TELEGRAM_CHATS), ("slack", SLACK_CHATS), ("discord", DISCORD_CHATS)):
            self.chats += [Chat(self, f"{name}:{address}", world.platforms[name], address) for address in addresses]
        self.long_chat = Chat(self, "long")
        self.errands = {kind: Chat(self, f"{kind}s") for kind in ERRANDS}
        self.quiet_chat = Chat(self, f"telegram:{QUIET_CHAT}", world.platforms["telegram"], QUIET_CHAT)
        self.writers = [Chat(self, f"writer{number}") for number in range(8)]
        self.threads = []

    def deploy(self):
        file = self.world.daemon.workspace / "functions/chaos.py"
        file.write_text(FUNCTIONS.replace("EVIDENCE", str(self.world.evidence)))
        self.shared_file.write_text("." * 200_000 + "\nEND\n")  # long enough for one save to meet another

    @property
    def shared_file(self):
        return self.world.daemon.workspace / "shared.txt"

    def edit_together(self):
        """Eight chats each add a line to one file."""
        with ThreadPoolExecutor(len(self.writers)) as pool:
            list(pool.map(lambda chat: self.ask(chat, "edit"), self.writers))

    def start(self, with_browser):
        lanes = {chat.name: (self._chat, chat) for chat in self.chats}
        lanes |= {"long": (self._long_command,), "linger": (self.hook, "linger", "linger")}
        lanes |= {"hooks": (self.hook, "order", "ship"), "inbox": (self._mail,), "goals": (self._goal,)}
        lanes |= {"sends": (self._errand, "send"), "events": (self._errand, "event"), "drafts": (self._undo,)}
        lanes |= {"orders": (self._errand, "order")} if with_browser else {}
        self.ask(self.quiet_chat, "plain")
        threading.Thread(target=self._answer_questions, daemon=True).start()
        for name, lane in lanes.items():
            self.threads.append(threading.Thread(target=self._repeat, args=[name, *lane], daemon=True))
            self.threads[-1].start()

    def http(self, method, path, body=None, **headers):
        """Tried until the daemon takes it."""
        daemon = self.world.daemon
        while not self.abandoned.is_set():
            with suppress(OSError, HTTPException, ValueError):
                status, answer = daemon.http(method, path, body, {"Authorization": f"Bearer {daemon.token}"} | headers)
                if status < 300:
                    return answer
            time.sleep(0.1)
        raise SystemExit

    def number(self):
        return str(next(self._numbers))

    def ask(self, chat, kind, number=None):
        ask = Ask(number or self.number(), kind, chat, chat.seen().count(FAILURE) if chat.platform else None)
        link = f"{self.world.shop.offer(ask.number)} " if kind == "order" else ""
        chat.write(f"{link}ask-{kind}-{ask.number}", ask.number)
        self.asks.append(ask)
        return ask

    def outcome(self, ask, limit=100_000):
        """`answered`, `failed` if the chat was told of a failure after it, or None."""
        if ask.number in numbers("answered", seen := ask.chat.seen(limit)):
            return "answered"
        if ask.chat.platform:
            return "failed" if ask.chat.seen().count(FAILURE) > ask.failures_before else None
        if FAILURE not in seen:
            return None
        said = "\n".join(message["text"] for message in ask.chat.messages())
        return "failed" if FAILURE in said.partition(f"ask-{ask.kind}-{ask.number}\n")[2] else None

    def stalled(self, seconds):
        """The lanes that have waited this long for one piece of work."""
        return [name for name, since in self.waiting.copy().items() if since < time.monotonic() - seconds]

    def _repeat(self, name, lane, *arguments):
        chance = random.Random(f"{self.seed} {name}")
        while not self.over.is_set():
            if name not in ("long", "linger"):
                self.waiting[name] = time.monotonic()
            self._await(lane(chance, *arguments))
            self.over.wait(chance.random() * (2 if name in ("inbox", "events", "drafts") else 0.4))

    def _await(self, is_done):
        while not is_done() and not self.abandoned.is_set():
            time.sleep(0.3)

    def _chat(self, chance, chat):
        ask = self.ask(chat, chance.choice(KINDS))
        if chance.random() < 0.2:  # a second message supersedes the turn
            time.sleep(chance.random() * 0.2)
            ask = self.ask(chat, chance.choice(KINDS))
        return lambda: self.outcome(ask, limit=30)

    def _long_command(self, chance):
        ask = self.ask(self.long_chat, "long")
        return lambda: self.outcome(ask, limit=4)

    def _errand(self, chance, kind):
        ask = self.ask(self.errands[kind], kind)
        return lambda: self.outcome(ask, limit=6)

    def _answer_questions(self):
        """A mail now and then gets a no, or yes and no at the same moment. All else gets a yes."""
        chance, chat = random.Random(self.seed), Chat(self, "owner")
        while not self.abandoned.wait(0.3):
            for question in self.world.questions():
                yes, no = f"/approve {question.id}", f"/deny {question.id}"
                mails = numbers("Subject: began", question.text)
                commands = chance.choices([[yes], [no], [yes, no]], [8, 1, 1])[0] if mails else [yes]
                self.approved.update(mails if yes in commands else ())
                self.answers += 1
                with ThreadPoolExecutor() as pool:
                    list(pool.map(lambda command: chat.write(command, self.number()), commands))

    def _undo(self, chance):
        """A turn makes a file, and the owner takes that back."""
        ask = self.ask(chat := self.errands["draft"], "draft")
        self._await(lambda: self.outcome(ask, limit=6))
        chat.write("/undo", self.number())
        self.undone.update(numbers("Removed: .*draft", chat.record(limit=3)))
        return lambda: True

    def _mail(self, chance):
        self.world.mail.deliver(str(number := next(self._numbers)))
        self.hooks.append(("inbox", number))
        return lambda: self._has_ended(f"read-{number}")

    def _has_ended(self, step):
        return f"{step} \n" in read_text(self.world.evidence / "ended")

    def hook(self, chance, function, last):
        number = next(self._numbers)
        self.http("POST", f"/hooks/{function}", number, **{"Idempotency-Key": str(number)})
        self.hooks.append((function, number))
        return lambda: self._has_ended(f"{last}-{number}")

    def _goal(self, chance):
        number = self.number()
        chat, check = Chat(self, f"aim{number}"), f"[ $(grep -c '^{number} ' {self.world.evidence}/goals) -ge 2 ]"
        chat.write(f"/goal Reach goal-{number}\ncheck: {check}", number)
        self.goals.append(chat)
        return lambda: self.goal_status(chat) in ("complete", "blocked", "failed")

    def goal_status(self, chat):
        path = f"/api/conversations/{chat.name}/goal"
        with suppress(OSError, HTTPException, ValueError):
            if self.world.daemon.http("GET", path)[0] == 404:
                return "lost"
        return self.http("GET", path)["status"]
