"""The scripted model and chat platforms, with faults that strike a coming call."""

import random
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from tests.support.scripted.chat_platform import Refused
from tests.support.scripted.discord import ScriptedDiscord
from tests.support.scripted.model import ScriptedModel, error
from tests.support.scripted.slack import ScriptedSlack
from tests.support.scripted.telegram import ScriptedTelegram

STALL_SECONDS = 1.5
SENDS = ("sendMessage", "editMessageText", "chat.postMessage", "chat.update", "create_message", "edit_message")
MODEL_FAULTS = {
    "fail model": lambda answer: error(500),
    "overload model": lambda answer: error(529, mid_stream=True),
    "throttle model": lambda answer: error(429, retry_after=1),
    "stall model": lambda answer: answer.but(delay=STALL_SECONDS * 2),
    "end model stream": lambda answer: answer.but(cut="close"),
    "break model stream": lambda answer: answer.but(cut="break"),
}


class Armed(deque):
    """Faults that wait for a call. Some calls get through between them, or the work would stand still."""

    def __init__(self, seed):
        super().__init__()
        self.chance = random.Random(seed)

    def take(self):
        with suppress(IndexError):
            return self.popleft() if self.chance.random() < 0.6 else None


class Model(ScriptedModel):
    def __init__(self, mind, seed):
        super().__init__()
        self.armed, self.keep = Armed(seed), False
        self.default = lambda request: MODEL_FAULTS.get(self.armed.take(), lambda answer: answer)(mind(request))


@dataclass
class Send:
    """One that took effect."""

    text: str
    arrived: float
    done: float
    confirmed: bool


class Faulty:
    def __init__(self, seed):
        super().__init__(limits=False)
        self.armed, self.sends = Armed(seed), []

    def respond(self, request):
        is_whole = len(request.body) == int(request.headers.get("Content-Length", 0))  # not if its sender was killed
        return is_whole and super().respond(request)

    def dispatch(self, method, fields):
        if method not in SENDS:
            return super().dispatch(method, fields)
        fault, arrived = self.armed.take(), time.time()
        if fault == "fail":
            raise Refused("Bad Gateway", 502)
        if fault == "throttle":
            raise Refused("Too Many Requests", 429, retry_after=1)
        if fault == "stall":
            time.sleep(STALL_SECONDS)
        result = super().dispatch(method, fields)
        self.sends.append(Send(fields["text"], arrived, time.time(), confirmed=fault != "cut"))
        if fault == "cut":
            raise ConnectionResetError
        return result


class Telegram(Faulty, ScriptedTelegram):
    def __init__(self, seed):
        super().__init__(seed)
        self.uploading, self.takes_uploads = threading.Event(), threading.Event()
        self.takes_uploads.set()

    def dispatch(self, method, fields):
        if method == "sendDocument":
            self.uploading.set()
            self.takes_uploads.wait()
            self.uploading.clear()
        return super().dispatch(method, fields)


class Slack(Faulty, ScriptedSlack):
    pass


class Discord(Faulty, ScriptedDiscord):
    pass
