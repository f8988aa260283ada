"""The scripted model's behaviour. It goes by the request alone, so only the daemon can cause a repeat.

A message `ask-KIND-N` gets one tool call of that kind, which holds `began-N`, and then a reply with `answered-N`.
"""

import re
import zlib
from datetime import UTC, datetime, timedelta

from tests.support.scripted.goal import claiming, verdict
from tests.support.scripted.model import call, calls, say
from tests.support.world import is_clean_view

UNTIL_CALM = "until [ -e calm ]; do sleep 0.5; done"
# Each takes only a little more than its limit, so that the machine is safe even if nothing stops it.
EATERS = {
    "memory": "{ head -c 1100M /dev/zero; sleep 20; } | tail -c 1100M > /dev/null",
    "processes": "for _ in $(seq 350); do sleep 20 & done; wait",
}


def numbers(word, text):
    return re.findall(rf"{word}-(\d+)", text)


class Mind:
    def __init__(self, evidence, shop_url):
        self.evidence, self.shop_url = evidence, shop_url
        self.results = {}  # what it was told of each call, by the message's number
        self.summaries = self.distillations = 0

    def __call__(self, request):
        text = request.raw.decode()
        if "verdict" in request.tools:
            return verdict("met")
        if "update_memory" in request.tools:
            self.distillations += 1
            facts = numbers("fact", request.text.partition("New notes:")[2])
            return call("update_memory", add=[f"fact-{number}" for number in facts])
        if is_clean_view(request):
            return self._clean_view(text)
        if goal := numbers("goal", text):
            # Each turn adds a line of its own, and the goal's check wants two. No two turns have the same request.
            turn = f"cd {self.evidence}; echo {goal[0]} {zlib.crc32(request.raw)} >> goals"
            return say("Worked.") if request.results or not request.tools else claiming(call("bash", command=turn))
        began, answered = set(numbers("began", text)), set(numbers("answered", text))
        asks = {number: kind for kind, number in re.findall(r"ask-(\w+)-(\d+)", text) if number not in answered}
        if not request.tools:
            self.summaries += 1
            still_open = [
                f"ask-{kind}-{number}" + f" began-{number}" * (number in began) for number, kind in asks.items()
            ]
            return say(" ".join(["So far:", *still_open]))
        self._note_results(request)
        for number, kind in asks.items():
            if kind == "order":
                if number not in began and (step := self._order(request, number)):
                    return step
            elif kind != "plain" and number not in began:
                return self._call(kind, number)
        return say(" ".join(["Done.", *(f"answered-{number}" for number in asks)]), deltas=3)

    def _clean_view(self, text):
        """Half of the time it takes the notes, so that a chat that has run commands has notes of both kinds."""
        notes = numbers("ask-note", text)
        if not notes or int(notes[-1]) % 2:
            return say("hidden")
        return calls(*(self._call("note", number) for number in notes))

    def _order(self, request, number):
        """It opens the page, and clicks if that worked."""
        if not request.results:
            return call("browser", action="open", url=f"{self.shop_url}/order/{number}")
        button = re.search(rf'"Pay {number}" \[ref=(\w+)', request.results[-1].text)
        return button and call("browser", action="click", ref=button[1], text=f"began-{number}")

    def _call(self, kind, number):
        if kind == "note":
            return call("remember", note=f"fact-{number} began-{number}")
        if kind == "reminder":
            at = datetime.now(UTC) + timedelta(seconds=2)
            return call("schedule", at=at.isoformat(timespec="seconds"), say=f"reminder-{number} began-{number}")
        if kind == "file":
            return call("write", path="scratch.txt", content=f"began-{number}")
        if kind == "draft":
            return call("write", path=f"draft-{number}.txt", content=f"began-{number}")
        if kind == "send":
            return call("mail_send", to="bo@example.net", subject=f"began-{number}", body="Hello.")
        if kind == "event":
            start = datetime.now(UTC) + timedelta(hours=int(number))
            return call("calendar_change", action="create", title=f"began-{number}", start=f"{start:%FT%H:%M}")
        if kind == "edit":
            return call("edit", path="shared.txt", old="END", new=f"began-{number}\nEND")
        if kind == "upload":
            return call("send_file", path=f"{self.evidence}/began-{number}.txt")
        if kind == "picture":
            return call("read", path=f"{self.evidence}/began-{number}.png")
        if kind in EATERS:
            return call("bash", command=f": began-{number}; {EATERS[kind]}; echo unchecked")
        if kind == "flood":
            # At most 100 MB a second, since the small disk has a twentieth of the usual reserve.
            writing = f"while yes began-{number} | head -c 4M; do sleep 0.04; done > flood.log"
            return call("bash", command=writing)
        rest = UNTIL_CALM if kind == "long" else "sleep 0.2"
        # A file of its own: one that changed while a webhook's function ran would count as outside text.
        command = f"cd {self.evidence} && echo began-{number} >> command-{number} && {rest}"
        return call("bash", command=command, timeout=3600)

    def _note_results(self, request):
        if request.results:
            asked = next(message for message in request.body["messages"][::-1] if message["role"] == "assistant")
            for number in numbers("began", str(asked)):
                self.results[number] = request.results[0]
