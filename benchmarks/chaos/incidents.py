"""Faults that come as an input or as the owner's own act, each with its check."""

import os
import shutil
import threading
from collections import Counter
from contextlib import suppress
from functools import cache, partial
from http.client import HTTPException
from pathlib import Path

from redis import RedisError

from agentd.errors import UserError
from agentd.safety.set_aside import SetAside
from agentd.storage.files import read_text
from agentd.storage.locks import edit_lock
from agentd.storage.text import decode
from benchmarks.chaos.world import eventually
from tests.safety.test_convert import blank_png

EMPTY_TOKEN, OVERFILL, VANISH = "empty token", "overfill memory", "vanish store"
MEMORY_BUDGET, MAX_ADDED_MB = 8000, 200
NAME = "- The owner's name is Kim."


@cache
def huge_picture():
    return blank_png(24_000)  # 2.3 GB of pixels


def peak_mb(process):
    """Zero once it has died."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024
    return 0


class Incidents:
    def __init__(self, faults):
        self.faults, self.world, self.work, self.daemon = faults, faults.world, faults.work, faults.daemon
        self.violations, self.counts = [], Counter()
        self.kinds = {
            EMPTY_TOKEN: (1, self._empty_token),
            "redis error in upload": (1, self._fail_in_upload),
            "command over http": (1, self._command_over_http),
            OVERFILL: (1, self._overfill_memory),
            "memory eater": (1, partial(self._ask, "memory")),
            "process eater": (1, partial(self._ask, "processes")),
            "huge picture": (1, self._huge_picture),
            "request without user": (1, self._request_without_user),
        }

    def _ask(self, kind):
        """It lasts until it is answered, so that two of a kind never add up."""
        ask = self.work.ask(self.work.errands[kind], kind)
        return 0, partial(eventually, lambda: self.work.outcome(ask, limit=6), 60)

    def _try_http(self, *request):
        with suppress(OSError, HTTPException, ValueError):
            return self.daemon.http(*request)

    def _empty_token(self):
        """The gateway starts again with an empty file."""
        self.faults.wait_for_files()
        save, good = partial(self.world.disk.save, self.daemon.home.token), self.daemon.home.token.read_bytes()
        if not save(b""):
            return
        self.faults.kill("gateway")
        for header in ("Bearer None", "Bearer ", "Bearer"):
            answer = eventually(partial(self._try_http, "GET", "/v1/models", None, {"Authorization": header}), 60)
            assert answer, "the gateway did not start with an empty token file"
            if answer[0] != 401:
                self.violations.append(f"With an empty token file, {header!r} got {answer[0]}")
        eventually(lambda: save(good), 60)

    def _fail_in_upload(self):
        """The clock loses its connection while Telegram is slow to take a file. A function that sleeps must wake."""
        self.faults.wait()
        telegram, number = self.world.platforms["telegram"], self.work.number()
        (self.world.evidence / f"began-{number}.txt").write_text("A file.")
        telegram.takes_uploads.clear()
        try:
            self.work.ask(self.work.quiet_chat, "upload", number)
            if eventually(telegram.uploading.is_set, 20):
                with suppress(UserError, RedisError), self.world.redis() as redis:
                    redis.client_kill_filter(_type="pubsub")
                    self.counts["Redis errors during an upload"] += 1
                if not eventually(self.work.hook(None, "order", "ship"), 40):
                    self.violations.append(f"After a Redis error, work waited for upload {number}")
        finally:
            telegram.takes_uploads.set()

    def _command_over_http(self):
        """`/status` is typed into a Telegram chat's conversation. Then a function sends a notice there."""
        number, chat = self.work.number(), self.work.quiet_chat
        self.work.http("POST", f"/api/conversations/{chat.name}/messages", {"text": "/status", "id": number})
        self.work.http("POST", "/hooks/notice", int(number), **{"Idempotency-Key": number})

    def _overfill_memory(self):
        """The owner pastes in more than the budget, and after a distillation deletes what is left of it."""
        self.faults.wait_for_files()
        memory, number = self.daemon.workspace / "MEMORY.md", self.work.number()
        pasted = [f"Shelf {number}.{shelf} holds {'jars and tins, ' * 20}and a lamp." for shelf in range(30)]

        def edit(*added):
            with edit_lock(self.daemon.home):
                lines = [line for line in read_text(memory).splitlines() if line != NAME and "Shelf" not in line]
                return self.world.disk.save(memory, "\n".join([NAME, *lines, *added, ""]).encode("utf-16"))

        def check_and_tidy():
            is_distilled = eventually(lambda: len(read_text(memory)) <= MEMORY_BUDGET, 30)
            self.counts["Distillations of an oversized MEMORY.md"] += is_distilled
            kept, archive = read_text(memory), read_text(self.daemon.workspace / "memory/archive.md")
            # Two saves in a moment, beside a running command, leave the newer text for the owner to accept.
            waiting = (change.version for change in SetAside(self.daemon.home).waiting() if change.version)
            texts = (decode(os.fsencode(version.text)).text for version in waiting)
            kept += "".join(text for text in texts if f"Shelf {number}." in text)
            if lost := [entry for entry in pasted if entry not in kept and entry not in archive]:
                self.violations.append(f"An oversized MEMORY.md lost {len(lost)} entries")
            if NAME not in kept:
                self.violations.append("The owner's name left an oversized MEMORY.md")
            eventually(edit, 60)

        if not edit(*(f"- {entry}" for entry in pasted)):
            return None
        self.work.ask(self.work.errands["note"], "note")
        return 0, check_and_tidy

    def _huge_picture(self):
        number, worker = self.work.number(), self.faults.when_there(partial(self.daemon.child, "worker"))
        (file := self.world.evidence / f"began-{number}.png").write_bytes(huge_picture())
        before = peak_mb(worker)
        ask = self.work.ask(self.work.errands["picture"], "picture", number)

        def check():
            eventually(lambda: self.work.outcome(ask, limit=6), 60)
            if before and (added := peak_mb(worker) - before) > MAX_ADDED_MB:
                self.violations.append(f"Picture {number} added {added} MB to the worker")
            file.unlink()

        return 0, check

    def _request_without_user(self):
        """Its client does not try again. `Checks.leftovers` looks for what it left."""
        number = self.work.number()
        body = {"messages": [{"role": "user", "content": f"userless ask-plain-{number}"}]}

        def request():
            status, answer = self._try_http("POST", "/v1/chat/completions", body) or (0, "")
            self.counts["Requests without a user that were answered"] += status == 200
            if status == 200 and f"answered-{number}" not in str(answer):
                self.violations.append(f"Request {number} without a user got the wrong answer: {answer}")

        threading.Thread(target=request, daemon=True).start()

    def vanish_store(self):
        """For a daemon that has stopped. It breaks every other promise, so it comes last."""
        shutil.move(self.daemon.home.local, self.world.folder / "vanished")
        self.world.disk.settle()
        self.world.launch()
        places = {"status": "/api/status", "chat": f"/api/conversations/{self.work.quiet_chat.name}/messages"}
        for place, path in places.items():
            if not eventually(lambda path=path: "Redis was empty" in str(self._try_http("GET", path)), 60):
                yield f"The vanished store was not reported in {place}"
        self.daemon.stop()
