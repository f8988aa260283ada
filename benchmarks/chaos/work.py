"""The owner's side: chats on each channel, webhooks and goals, each in a thread that waits for its answers."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException

from benchmarks.chaos.mind import numbers
from benchmarks.chaos.world import DISCORD_CHATS, SLACK_CHATS, TELEGRAM_CHATS

KINDS = ("plain", "plain", "command", "command", "note", "reminder", "file")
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

    def record(self, limit=100_000):
        """What the daemon has said here by its own account."""
        messages = self.work.http("GET", f"/api/conversations/{self.name}/messages?limit={limit}").get("messages", ())
        return "\n".join(message["text"] for message in messages if message["role"] == "assistant")

    def seen(self, limit=100_000):
        """What the owner sees."""
        return "\n".join(self.platform.texts(self.address)[-limit:]) if self.platform else self.record(limit)


class Work:
    def __init__(self, world, seed):
        self.world, self.seed = world, seed
        self.asks, self.hooks, self.goals = [], [], []
        self.over = threading.Event()  # nothing new is begun
        self.abandoned = threading.Event()
        self._numbers = itertools.count(1)
        self.chats = [Chat(self, f"http{number}") for number in range(3)]
        for name, addresses in (("telegram", TELEGRAM_CHATS), ("slack", SLACK_CHATS), ("discord", DISCORD_CHATS)):
            self.chats += [Chat(self, f"{name}:{address}", world.platforms[name], address) for address in addresses]
        self.long_chat = Chat(self, "long")
        self.shopper = Chat(self, "shopper")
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
        lanes = [(self._chat, chat) for chat in self.chats]
        lanes += [(self._long_command,), (self._hook, "order", "ship"), (self._hook, "linger", "linger"), (self._goal,)]
        lanes += [(self._order,)] if with_browser else []
        for number, lane in enumerate(lanes):
            chance = random.Random(f"{self.seed} {number}")
            self.threads.append(threading.Thread(target=self._repeat, args=[chance, *lane], daemon=True))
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

    def ask(self, chat, kind):
        ask = Ask(str(next(self._numbers)), kind, chat, chat.seen().count(FAILURE) if chat.platform else None)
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
        messages = self.http("GET", f"/api/conversations/{ask.chat.name}/messages?limit=100000")["messages"]
        after = "\n".join(message["text"] for message in messages).partition(f"ask-{ask.kind}-{ask.number}\n")[2]
        return "failed" if FAILURE in after else None

    def _repeat(self, chance, lane, *arguments):
        while not self.over.is_set():
            is_done = lane(chance, *arguments)
            while not is_done() and not self.abandoned.is_set():
                time.sleep(0.2)
            self.over.wait(chance.random() * 0.4)

    def _chat(self, chance, chat):
        ask = self.ask(chat, chance.choice(KINDS))
        if chance.random() < 0.2:  # a second message supersedes the turn
            time.sleep(chance.random() * 0.2)
            ask = self.ask(chat, chance.choice(KINDS))
        return lambda: self.outcome(ask, limit=30)

    def _long_command(self, chance):
        ask = self.ask(self.long_chat, "long")
        return lambda: self.outcome(ask, limit=4)

    def _order(self, chance):
        ask = self.ask(self.shopper, "order")
        return lambda: self.outcome(ask, limit=30)

    def _hook(self, chance, function, last):
        number = next(self._numbers)
        self.http("POST", f"/hooks/{function}", number, **{"Idempotency-Key": str(number)})
        self.hooks.append((function, number))
        return lambda: f"{last}-{number} " in self.world.lines("ended")

    def _goal(self, chance):
        number = str(next(self._numbers))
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
