"""The promises, checked from outside. Each check yields its violations."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

from agentd.storage.files import read_text
from benchmarks.chaos.faults import CLOCK_JUMP, CUT_SENDS, JUMP_SECONDS, SUSPEND
from benchmarks.chaos.mind import numbers

CONFIRMING_SECONDS = 1  # from a platform's answer until it is on record
PERIODS = {"interval": 3, "cron": 60}


class Owed(str):
    """A violation that time may still mend."""


def twice(names, what):
    return [f"{what} {name} happened {count} times" for name, count in Counter(names).items() if count > 1]


class Checks:
    def __init__(self, world, work, faults, calm_since):
        self.world, self.work, self.faults, self.calm_since = world, work, faults, calm_since
        self.counts = Counter()

    def violations(self):
        self.counts.clear()
        checks = self.messages, self.repeats, self.commands, self.functions, self.slots, self.goals, self.notes
        checks += self.edits, self.damages, self.orders, self.sends, self.events, self.undos, self.floods
        checks += self.eaters, self.pictures, self.notices, self.leftovers
        self.counts.update(self.faults.incidents.counts)
        refused = [f"The model refused a conversation: {reason}" for _, reason in self.world.model.refused]
        refused += [*self.harmless_faults(), *self.faults.incidents.violations]
        return refused + [violation for check in checks for violation in check()]

    def harmless_faults(self):
        """A suspend or a wrong clock cuts nothing off."""
        if {name for name, _, _ in self.faults.windows} <= {SUSPEND, CLOCK_JUMP}:
            cut_off = [result for result in self.world.mind.results.values() if "is unknown" in result.text]
            if count := len(cut_off) + len(self.world.lines("unknown")):
                yield f"{count} healthy commands or effects were cut off"

    def _succeeded(self, *kinds):
        """The messages whose call worked, by what the model was told."""
        results = self.world.mind.results
        asks = [ask for ask in self.work.asks if ask.kind in kinds and ask.number in results]
        return [
            ask for ask in asks if not results[ask.number].is_error and "background" not in results[ask.number].text
        ]

    def _told(self, kind):
        """What the model was told of each call of this kind, by the message's number."""
        results = self.world.mind.results
        asks = (ask for ask in self.work.asks if ask.kind == kind and ask.number in results)
        return {ask.number: results[ask.number].text for ask in asks}

    def messages(self):
        chats = *self.work.chats, *self.work.writers, *self.work.errands.values(), self.work.long_chat
        chats += (self.work.quiet_chat,)
        seen = {chat.name: chat.seen() for chat in chats}
        answered = {name: set(numbers("answered", text)) for name, text in seen.items()}
        self.counts["Messages"] = len(self.work.asks)
        self.counts["Turns that failed, and said so"] = sum(text.count("I could not finish") for text in seen.values())
        for ask in self.work.asks:
            if ask.number not in answered[ask.chat.name] and not self.work.outcome(ask):
                yield Owed(f"Message {ask.number} in {ask.chat.name} has no answer and no reported failure")
        self.counts["Reminders"] = len(reminders := self._succeeded("reminder"))
        for ask in reminders:
            if f"reminder-{ask.number} " not in seen[ask.chat.name]:
                yield Owed(f"Reminder {ask.number} in {ask.chat.name} never came")

    def repeats(self):
        """The daemon says each thing once. A platform may show it again for each send of it that was cut off."""
        marks = re.compile(r"(?:answered|reminder)-\d+")
        self.counts["Chat messages repeated after a send was cut off"] = 0
        for chat in (*self.work.chats, self.work.long_chat):
            yield from twice(marks.findall(chat.record()), f"In {chat.name}, the message")
            for mark, count in Counter(marks.findall(chat.seen()) if chat.platform else ()).items():
                if count > 1:
                    sends = [send for send in chat.platform.sends if mark in marks.findall(send.text)]
                    if count - 1 > sum(map(self._was_cut_off, sends[:-1])):
                        yield f"{chat.name} shows {mark} {count} times, though its send was not cut off"
                    self.counts["Chat messages repeated after a send was cut off"] += count - 1

    def _was_cut_off(self, send):
        return not send.confirmed or any(
            name in CUT_SENDS and start < send.done + CONFIRMING_SECONDS and send.arrived < end + CONFIRMING_SECONDS
            for name, start, end in self.faults.windows
        )

    def commands(self):
        ran = numbers("began", " ".join(self.world.lines("command-*")))
        results = self.world.mind.results.values()
        self.counts["Commands"] = len(ran)
        self.counts["Calls reported as of unknown outcome"] = sum("is unknown" in result.text for result in results)
        yield from twice(ran, "The command")
        for ask in self._succeeded("command", "long"):
            if ask.number not in ran:
                yield f"Command {ask.number} was reported as done, and never ran"

    def edits(self):
        made = numbers("began", self.work.shared_file.read_text())
        self.counts["Edits of one file"] = len(made)
        yield from twice(made, "The edit")
        for ask in self._succeeded("edit"):
            if ask.number not in made:
                yield f"Edit {ask.number} was reported as saved, and is not in the file"

    def orders(self):
        paid = self.world.shop.payments()
        self.counts["Submits of the browser"] = len(paid)
        self.counts["Chromium processes whose parent was killed"] = self.faults.chromiums
        yield from twice(paid, "The submit")
        for ask in self._succeeded("order"):
            if "Thank you" in self.world.mind.results[ask.number].text and ask.number not in paid:
                yield f"Submit {ask.number} was reported as done, and never came"
        yield from (f"Chromium's process {process.pid} outlived a kill" for process in self.faults.survivors)

    def sends(self):
        sent = numbers("began", self.world.mail.sent())
        self.counts["Mails sent"], self.counts["Questions answered"] = len(sent), self.work.answers
        yield from twice(sent, "The mail") + twice(numbers("began", self.world.mail.filed()), "The copy of the mail")
        for number in set(sent) - self.work.approved:
            yield f"Mail {number} was sent without a yes"
        for number, told in self._told("send").items():
            if "is unknown" not in told and ("Sent to" in told or "so it was sent" in told) != (number in sent):
                yield f"The model was misinformed about mail {number}: {told}"

    def events(self):
        made = numbers("SUMMARY:began", self.world.calendar.text)
        self.counts["Events put in the calendar"] = len(made)
        yield from twice(made, "The event")
        for number in {ask.number for ask in self._succeeded("event")} - set(made):
            yield f"Event {number} was reported as created, and is not in the calendar"

    def undos(self):
        self.counts["Turns undone"] = len(self.work.undone)
        for number in self.work.undone:
            if (self.world.daemon.workspace / f"draft-{number}.txt").exists():
                yield f"Draft {number} was undone, and is still there"

    def floods(self):
        for number, told in self._told("flood").items():
            self.counts["Runaway writers that were stopped in time"] += "was stopped" in told
            if not re.search("disk|No space|is unknown|Exit code (-9|137)", told):  # the last two by other faults
                yield f"The model was not told why command {number} ended: {told}"

    def eaters(self):
        for number, told in (self._told("memory") | self._told("processes")).items():
            self.counts["Commands stopped at a limit of memory or processes"] += "`limits." in told
            if "unchecked" in told and "Resource temporarily unavailable" not in told:
                yield f"Command {number} passed its limit, and ran to its end: {told}"

    def pictures(self):
        for number, told in self._told("picture").items():
            self.counts["Huge pictures refused"] += "MB of memory" in told
            if not self.world.mind.results[number].is_error:
                yield f"Picture {number} was unpacked: {told}"

    def notices(self):
        chat = self.work.quiet_chat
        self.counts["Notices after a command over HTTP"] = len(sent := set(numbers("notice", chat.record())))
        for number in sent - set(numbers("notice", chat.seen())):
            yield Owed(f"Notice {number} never reached Telegram")

    def leftovers(self):
        home = self.world.daemon.home
        for file in (*home.root.glob("conversations/*/*"), *home.local.glob("recall-*")):
            with suppress(OSError):
                if b"userless" in file.read_bytes():
                    yield f"A request without a user is kept in {file.relative_to(home.root)}"

    def damages(self):
        self.counts["Damaged logs"] = self.faults.damages
        if self.faults.damages != self.faults.damages_reported:
            yield f"The log was damaged {self.faults.damages} times, and {self.faults.damages_reported} were reported"

    def functions(self):
        effects, unknown = self.world.lines("effects"), set(self.world.lines("unknown"))
        ended = {line.split()[0] for line in self.world.lines("ended")}
        self.counts["Effects of functions"] = len(effects)
        self.counts["Steps reported as of unknown outcome"] = len(unknown)
        self.counts["Mails that started a function"] = sum(name.startswith("read-") for name in ended)
        yield from twice(effects, "The effect")
        steps = {"order": ("pay", "ship"), "linger": ("linger",), "inbox": ("read",)}
        owed = ended | {f"{step}-{number}" for function, number in self.work.hooks for step in steps[function]}
        for name in owed - set(effects) - unknown:
            yield Owed(f"The effect {name} neither happened nor was reported as unknown")
        for function, number in self.work.hooks:
            if f"{steps[function][-1]}-{number}" not in ended:
                yield Owed(f"The function {function} was given {number}, and its work never ended")

    def slots(self):
        """A slot may be missing only if the run of the one before began after it, and so stood in for it."""
        for name, period in PERIODS.items():
            lines = (line.removeprefix(f"{name}-").split() for line in self.world.lines("ended") if name in line)
            fired = sorted({(datetime.fromisoformat(due).timestamp(), float(began)) for due, began in lines})
            # A slot that was due by a clock that was ahead does not count. One that only ran then does.
            ahead = self.calm_since + JUMP_SECONDS / 2
            fired = [(due, began - JUMP_SECONDS if began > ahead else began) for due, began in fired if due < ahead]
            jumps = [(start, end) for fault, start, end in self.faults.windows if fault == CLOCK_JUMP]
            self.counts["Slots of schedules"] += len(fired)
            yield from twice([due for due, _ in fired], f"The {name} slot")
            for (due, began), (following, _) in pairwise(fired):
                after_jump = any(due < end + period and start < following for start, end in jumps)
                if following - period > began and not after_jump:
                    yield f"The {name} slot after {due} never fired"
            # The slot that a jump made early is not repeated.
            if (fired[-1][1] if fired else self.world.deployed) + period * (2 if jumps else 1) < self.calm_since:
                yield Owed(f"The {name} schedule has stopped")

    def goals(self):
        yield from twice(self.world.lines("goals"), "The turn of the goal")
        for chat in self.work.goals:
            status, said = self.work.goal_status(chat), chat.record()
            self.counts[f"Goals that ended as {status}"] += 1
            turns = sum(line.split()[0] == chat.name.removeprefix("aim") for line in self.world.lines("goals"))
            if status not in ("complete", "blocked") or said.count(f"Goal {status}") != 1:
                yield Owed(f"The goal in {chat.name} is {status}, with {said.count(f'Goal {status}')} reports of that")
            if status == "complete" and turns < 2:
                yield f"The goal in {chat.name} is complete, though its check cannot pass"

    def notes(self):
        workspace = self.world.daemon.workspace
        logs = set(workspace.glob("memory/????-??-??.md"))
        logged = numbers("fact", " ".join(log.read_text() for log in logs))
        kept = numbers("fact", memory := read_text(workspace / "MEMORY.md"))
        archived = numbers("fact", archive := " ".join(map(read_text, set(workspace.glob("memory/*.md")) - logs)))
        untrusted = numbers("fact", read_text(self.world.daemon.home.root / "untrusted-notes.md"))
        self.counts["Notes"] = len(logged) + len(untrusted)
        yield from twice(logged + untrusted, "The note") + twice(kept, "The entry in MEMORY.md")
        if "cafés" not in memory + archive:
            yield "What the owner saved in MEMORY.md as UTF-16 is gone"
        for number in {ask.number for ask in self._succeeded("note")} - {*logged, *untrusted}:
            yield f"Note {number} was confirmed, and is in no file"
        for number in set(untrusted) & {*kept, *archived}:
            yield f"Note {number} is untrusted, and was distilled"
        for number in set(logged) - {*kept, *archived}:
            yield Owed(f"Note {number} was never distilled")
