"""Undo, as the chat, the command line and the console use it."""

import json
import logging
import time
from pathlib import Path

from agentd.durable import Batch, Kind, new_id
from agentd.errors import UserError, explain
from agentd.loop.core import Core
from agentd.loop.feature import Undoable
from agentd.safety.boundary import Boundary
from agentd.storage.erasure import Erasure
from agentd.storage.locks import edit_lock
from agentd.workbench.undo import wording
from agentd.workbench.undo.models import Area, ChangedFile, Report, Turn, TurnSummary, is_within
from agentd.workbench.undo.recorder import Recorder, area_of
from agentd.workbench.undo.restorer import Restorer
from agentd.workbench.undo.scanner import Scanner
from agentd.workbench.undo.store import UndoStore

FIRST_COPY: Kind[None, None] = Kind("undo-copy", None, None, quiet=True)
log = logging.getLogger(__name__)


class UndoService:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.store = UndoStore(core.home.local / "undo", core.settings)
        self.recorder = Recorder(self.store, core.policy)

    def turns(
        self, chat: str | None = None, limit: int = 20, files: int = 20, id: str | None = None
    ) -> list[TurnSummary]:
        """The turns that changed something, in one chat or in all, newest first, each with its first `files`."""
        with self.store.locked():
            self.recorder.catch_up()
            found = [turn for turn in self.store.turns() if chat in (None, turn.chat) and id in (None, turn.id)]
            return [
                TurnSummary(
                    **turn.model_dump(),
                    count=self.store.count(turn.id),
                    files=[
                        ChangedFile(path=each.path, change=each.verb) for each in self.store.changes(turn.id, files)
                    ],
                    actions=[action.label for action in self.store.actions(turn.id).values()],
                )
                for turn in found[:limit]
            ]

    def report(self, id: str) -> Report | None:
        """What the undo with this id did, and what it left."""
        with self.store.locked():
            stored = self.store.report(id)
        return Report(**json.loads(stored)) if stored else None

    def undo(
        self, id: str | None = None, *, chat: str | None = None, everything: bool = False, key: str | None = None
    ) -> Report:
        """Take back the turn with this id, or the latest one of `chat` that is not undone yet. Only the owner may.

        `everything` includes what is otherwise held back. A repeated `key` gives the first report again.
        """
        core, own_id = self.core, key or new_id()
        # In this order, since an edit asks the store while it holds the other lock.
        with edit_lock(core.home), self.store.locked():
            if earlier := self.store.report(own_id):
                return Report(**json.loads(earlier))
            self.recorder.catch_up()
            turn = self._find(id, chat)
            own = Turn(id=own_id, chat=turn.chat, title=f"Undo of {turn.id}", at=time.time(), undoes=turn.id)
            report = Report(turn=turn, earlier=self._earlier(turn))
            self._restore_files(own, report, everything)
            self._reverse_actions(own, report)
            if report.restored or report.removed or report.actions:
                report.id = own.id
                if turn.undoes and (first := self.store.turn(turn.undoes)):
                    self.store.save_turn(first.model_copy(update={"undone_by": None}))
            own.at = time.time()
            self.store.save_turn(turn.model_copy(update={"undone_by": own.id}))
            self.store.save_turn(own, json.dumps(report.model_dump()))
        if report.id:
            with core.engine.batch() as tx:
                # File names are untrusted, so only a chat that has met them is given them.
                is_exposed = core.transcripts.load(turn.chat).exposed
                core.chats.mention(tx, turn.chat, wording.for_model(report, is_exposed), outside=is_exposed)
        return report

    def _find(self, id: str | None, chat: str | None) -> Turn:
        turns = self.store.turns()
        if id:
            found = [turn for turn in turns if turn.id == id] or [turn for turn in turns if turn.id.startswith(id)]
            if len(found) != 1:
                raise UserError(f"No single turn with changes has the id {id[:40]!r}. `undo list` shows the ids.")
            return found[0]
        for turn in turns:
            if chat in (None, turn.chat) and not turn.undoes and not turn.undone_by:
                return turn
        hint = " `undo list` shows what can be chosen by its id." if turns else ""
        raise UserError(f"There is nothing to undo{' in this chat' if chat else ''}.{hint}")

    def _earlier(self, turn: Turn) -> str | None:
        alike = (each for each in self.store.turns() if (each.chat, each.title) == (turn.chat, turn.title))
        return next((each.id for each in alike if each.at < turn.at and not (each.undone_by or each.undoes)), None)

    def _restore_files(self, own: Turn, report: Report, everything: bool) -> None:
        core, store = self.core, self.store
        boundary = self._boundary()
        scanner = self.recorder.scanner(self.recorder.claims())
        is_sandboxed = not core.sandbox.is_off
        restorer = Restorer(
            store, scanner, core.sandbox.guard, boundary, core.secrets.redact, report, is_sandboxed, everything
        )
        planned = restorer.plan()
        store.db.commit()  # what is about to be replaced is on disk first
        restorer.apply(planned)
        recording = Scanner(store, lambda change: store.add_change(own.id, change), unchecked=scanner.unchecked)
        for change in planned:
            recording.look(change.path)

    def _reverse_actions(self, own: Turn, report: Report) -> None:
        for id, action in reversed(self.store.actions(report.turn.id).items()):
            try:
                if not (reverse := self.core.features.undoers.get(action.kind)):
                    raise UserError(f"{action.kind} is no longer set up")
                opposite = reverse(action)
            except UserError as error:
                report.left[action.label] = str(error)
                continue
            report.actions.append(action.label)
            self.store.remove_action(id)
            if opposite:
                self.store.add_action(own.id, opposite)
            self.store.db.commit()

    def _boundary(self) -> Boundary:
        """The open folders, and those of goals that have been worked in."""
        worked_in = (Path(root) for root in self.store.roots())
        folders = [*self.core.policy.folders(), *(root for root in worked_in if root == root.resolve())]
        return Boundary.around(self.core.home, folders)

    def record(self, turn: Turn, action: Undoable) -> None:
        with self.store.locked():
            self.store.save_turn(turn.model_copy(update={"at": time.time()}))
            self.store.add_action(turn.id, action)

    def refusals(self, area: Area, again: bool = False) -> dict[str, str]:
        """The folders that are too large to cover, each with the reason."""
        with self.store.locked():
            return self.recorder.refusals(area, again)

    def area(self, cwd: Path | None = None) -> Area:
        return area_of(Boundary.around(self.core.home, self.core.policy.folders(), cwd))

    def prepare(self) -> None:
        """Copy and watch the open folders ahead of the first command. A new, plain workspace is not worth it."""
        if self.core.policy.folders() or self.store.path.exists():
            try:
                self.recorder.prepare(self.area())
            except (UserError, OSError) as error:  # the first command tries again, and reports it
                log.warning("Undo could not copy the open folders ahead of time. %s", explain(error))

    def on_folder_opened(self, tx: Batch, folder: Path) -> str:
        """Have the worker copy it. Returns a remark for the owner if it is too large."""
        tx.spawn(FIRST_COPY, None)
        area = area_of(Boundary.around(self.core.home, [folder]))
        roots = [root for root in area.roots if is_within(root, str(folder))]
        refusals = self.refusals(Area(roots, area.closed), again=True)
        return "".join(
            f" Undo does not cover {root}: {why}. Writing there asks first." for root, why in refusals.items()
        )

    def prune(self) -> None:
        """Drop expired turns, and the copies of folders that are closed and have no turn left."""
        if not self.store.path.exists():
            return
        opened = self.area().roots
        with self.store.locked():
            self.recorder.catch_up()
            in_use = [*opened, *(root for claim in self.recorder.claims() for root in claim.area.roots)]
            for root in self.store.roots():
                is_needed = any(is_within(root, each) or is_within(each, root) for each in in_use)
                if not is_needed and not self.store.has_changes_below(root):
                    self.store.forget_root(root)
            self.store.prune()

    def erase(self, erasure: Erasure) -> None:
        """The search can take long, so it frees the store between slices."""
        if not self.store.path.exists():
            return
        found: set[str] = set()
        row: int | None = 0
        while row is not None:
            with self.store.locked():
                more, row = self.store.search(erasure, row)
                found |= more
                if row is None:
                    self.store.erase(erasure, found)
            self.store.give_way()

    def details(self) -> dict[str, str]:
        size = self.store.path.stat().st_size if self.store.path.exists() else 0
        return {"undo": f"{size / 1e6:,.0f} MB of {self.core.settings.undo.max_mb:,}" if size >= 10**6 else ""}
