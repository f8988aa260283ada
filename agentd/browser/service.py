"""The browsers of this process, and the saved sign-ins."""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agentd.browser.models import View, is_part_of, site_of
from agentd.browser.store import BrowserStore, Profiles
from agentd.errors import UserError
from agentd.loop.scope import Scope
from agentd.safety.access import Permission
from agentd.safety.sandbox import Sandbox

if TYPE_CHECKING:
    from agentd.browser.process import Chromium

MAX_BROWSERS = 4


@dataclass
class Visit:
    """A stay on one site, with cookies and tabs of its own."""

    site: str = ""
    is_signed_in: bool = False
    is_saved: bool = False  # it has a profile, whose removal ends the browser
    # Once a page has been given text that could be the owner's data, it can reach only these hosts and granted ones.
    confined_to: set[str] | None = None
    view: View = field(default_factory=View)
    has_dialog: bool = False


@dataclass
class Session:
    """One conversation's browser."""

    scope: Scope
    token: str | None
    chromium: "Chromium" = field(init=False)
    visit: Visit = field(default_factory=Visit)
    trail: list[str] = field(default_factory=list)  # the last address of each earlier visit
    lock: threading.Lock = field(default_factory=threading.Lock)


class BrowserService:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.policy = sandbox.policy
        self.store = BrowserStore(self.policy.engine)
        self.profiles = Profiles(self.policy.home)
        self._sessions: dict[str, Session] = {}
        self._lock = threading.Lock()

    def find(self, scope: Scope) -> Session | None:
        session = self._sessions.get(scope.conversation)
        return session if session and session.chromium.is_running and self.is_wanted(session) else None

    def is_wanted(self, session: Session) -> bool:
        is_signed_out = session.visit.is_saved and not self.profiles.has(session.visit.site)
        return not is_signed_out and self.store.token(session.scope.chat) == session.token

    def start(self, scope: Scope) -> Session:
        from agentd.browser.process import Chromium

        with self._lock:
            self.close(scope.conversation)
            self._make_room()
            session = Session(scope, self.store.issue_token(scope.chat))
            session.chromium = Chromium(
                self.sandbox, lambda host: self._may_reach(session, host), lambda: self.is_wanted(session)
            )
            self._sessions[scope.conversation] = session
            return session

    def _make_room(self) -> None:
        self._sessions = {name: session for name, session in self._sessions.items() if session.chromium.is_running}
        if len(self._sessions) >= MAX_BROWSERS:
            if not (idle := [name for name, session in self._sessions.items() if not session.lock.locked()]):
                raise UserError(f"{MAX_BROWSERS} browsers are busy, which is the limit. Try again in a moment.")
            self.close(min(idle, key=lambda name: self._sessions[name].chromium.used_at))

    def _may_reach(self, session: Session, host: str) -> bool:
        """The proxy has refused private addresses already."""
        visit = session.visit
        if visit.confined_to is None or host in visit.confined_to or is_part_of(host, visit.site):
            return True
        wanted = [
            Permission(kind="host", subject=host, detail="", even_trusted=True),
            Permission(kind="site", subject=site_of(host), detail="", even_trusted=True),
        ]
        return len(self.policy.unmet(session.scope, wanted)) < len(wanted)

    def close(self, conversation: str) -> None:
        if session := self._sessions.pop(conversation, None):
            session.chromium.close()
