"""The terminal chat. What is final scrolls up; the reply being written stays just above the input line."""

import sys
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any, cast

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import StdoutProxy
from rich.console import Console, RenderableType
from rich.text import Text

from agentd.cli import render
from agentd.cli.client import Client, Event
from agentd.cli.daemon import ensure_daemon
from agentd.cli.output import plain
from agentd.errors import UserError

RECENT_MESSAGES = 20
HINT = "Enter sends, Alt-Enter adds a line, Ctrl-C stops a turn, Ctrl-D leaves, /help lists commands."


class RawInput(Vt100Input):
    """Stays raw while text is printed. In cooked mode the kernel swallows a Ctrl-D, and a Ctrl-C kills the chat."""

    def cooked_mode(self) -> AbstractContextManager[None]:
        return nullcontext()


class History(FileHistory):
    """Leaves out what may be a secret."""

    is_secret = False  # the daemon has asked for one

    def append_string(self, string: str) -> None:
        from agentd.safety.oauth.service import answer_in  # slow to load, so not before the first prompt

        is_private = string.lstrip().lower().startswith(("/secret ", "/login ", "/forget "))
        if not (self.is_secret or answer_in(string) or is_private):
            super().append_string(string)


class Terminal:
    def __init__(self, client: Client, conversation: str) -> None:
        self.client = client
        self.conversation = conversation
        self.drafts: dict[str, str] = {}
        self.working = False
        self.seen = ""  # the cursor of the newest event that has been shown
        self.history = History(client.home.local / "chat.history")
        self.session: PromptSession[str] = PromptSession(
            self._prompt,
            input=RawInput(sys.stdin),
            multiline=True,
            prompt_continuation="  ",
            history=self.history,
            is_password=Condition(lambda: self.history.is_secret),
            key_bindings=_keys(),
            erase_when_done=True,  # The daemon's echo takes its place, in the same order as on every other channel.
        )
        self.session.app.min_redraw_interval = 0.03
        self.above_prompt = StdoutProxy(sleep_between_writes=0.01, raw=True)
        self.console = Console(file=cast(IO[str], self.above_prompt))

    def run(self) -> None:
        with self.session.input.raw_mode(), self.above_prompt:  # raw mode must also hold between two prompts
            recent = self.client.messages(self.conversation, RECENT_MESSAGES)
            self._print(Text(plain(f"agentd · {self.conversation}\n{HINT}\n"), "dim"))
            for message in recent["messages"]:
                self._show_message(message)
            self.seen = recent["cursor"]
            threading.Thread(target=self._follow, args=[recent["cursor"]], daemon=True).start()
            self._read()

    def _read(self) -> None:
        unsent = ""
        while True:
            try:
                text = self.session.prompt(default=unsent).strip()
            except KeyboardInterrupt:
                text = "/stop"
            except EOFError:
                return
            if text.lower() in ("/exit", "/quit"):
                return
            try:
                unsent = ""
                if text:
                    seen = self.seen  # more may be shown while the daemon starts
                    ensure_daemon(self.client.home).send(self.conversation, text, seen=seen)
            except UserError as error:
                self._print(render.notice(f"Not sent. {error}"))
                unsent = text

    def _follow(self, cursor: str) -> None:
        try:
            for event in self.client.events(self.conversation, cursor):
                self._show(event)
                self.seen = event.data.get("cursor", self.seen)
                self.session.app.invalidate()
        except UserError as error:
            self._print(render.notice(f"No more messages will show here until you open the chat again. {error}"))

    def _show(self, event: Event) -> None:
        data, run = event.data, event.data.get("run", "")
        match event.kind:
            case "delta":
                # A superseded turn sends no end, so a new run's text replaces whatever was there.
                self.drafts = {run: self.drafts.get(run, "") + data["text"]}
                self.working = True
            case "reset":
                self.drafts.pop(run, None)
            case "tool":
                if said := self.drafts.pop(run, "").strip():
                    self._print(render.markdown(said))
                self._print(render.tool(data))
                self.working = True
            case "message":
                if data["role"] == "user":
                    self.working |= not data["text"].startswith("/")
                elif not data.get("notice"):
                    self.drafts.pop(run, None)
                self._show_message(data)
            case "done":
                self.drafts, self.working = {}, False
            case "offline":
                self.drafts = {}
                self._print(render.notice("The daemon has gone. Its work is saved, and a new message starts it."))
            case "online":
                self._print(render.notice("The daemon is back."))

    def _show_message(self, message: Mapping[str, Any]) -> None:
        if message["role"] == "user" or message.get("asks_secret"):
            self.history.is_secret = bool(message.get("asks_secret"))
        self._print(render.message(message))

    def _print(self, content: RenderableType) -> None:
        self.console.print(content)

    def _prompt(self) -> ANSI:
        with self.console.capture() as capture:
            for text in list(self.drafts.values()):
                self.console.print(render.draft(text))
            if self.working:
                self.console.print(Text("working…", "dim"))
        lines = capture.get().splitlines(keepends=True)
        return ANSI("".join(lines[-max(self.console.height - 4, 1) :]) + "> ")


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        event.current_buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def add_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c")
    def clear_or_stop(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.reset(append_to_history=True)
        else:
            event.app.exit(exception=KeyboardInterrupt)

    return keys
