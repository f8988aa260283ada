"""What `write` and `edit` do with a file in functions/: what they ask first, and what they report afterwards."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.feature import FileChange, TurnHooks
from agentd.loop.models import Button
from agentd.loop.scope import Ending, Scope
from agentd.loop.timetables import in_words
from agentd.loop.tools import Output, ToolContext
from agentd.safety.access import Permission
from agentd.safety.kinds import KINDS
from agentd.safety.links import canonical
from agentd.safety.quoting import span
from agentd.sidecar.commands import offer_buttons
from agentd.sidecar.models import Function
from agentd.sidecar.outline import Outline, outline
from agentd.sidecar.reach import job_of, spelled_hosts, spelled_secrets
from agentd.sidecar.service import FunctionService
from agentd.sidecar.versions import Version, is_helper, is_source

MAX_SHOWN = 40
EVENTS = {"mail.received": "when mail arrives", "message.received": "when you write to me"}
MAX_FREE_FUNCTIONS = 30
NOTHING = Outline((), None)


@dataclass(frozen=True)
class Edit:
    """A change to a source file, as text."""

    file: str
    before: str
    after: str  # blank if the file is removed


class SaveHooks(TurnHooks):
    def __init__(self, functions: FunctionService) -> None:
        self.functions = functions
        self.store, self.versions, self.reach = functions.store, functions.versions, functions.reach
        self.authors = functions.deployer.authors

    def on_close(self, ctx: Context, ending: Ending) -> None:
        offer_buttons(self.functions, ending)

    def save_permissions(self, scope: Scope, change: FileChange) -> list[Permission] | None:
        if not (edit := self._edit(change)):
            return None
        if self._is_trusted(scope, change, edit):
            return []
        if self._is_free(edit):
            return self._read_permissions(scope, edit)
        summary = "\n".join([*self._reach_lines(edit), "", "The code is below, in case you want to check it."]).strip()
        subject = f"functions/{edit.file}"
        return [Permission(kind="standing", subject=subject, summary=summary, detail=change.diff, even_trusted=True)]

    def before_save(self, context: ToolContext, change: FileChange) -> None:
        """Stored at once, since the sidecar deploys the file as soon as it is there."""
        if not (edit := self._edit(change)):
            return
        if self._is_trusted(context.scope, change, edit):
            self.authors.record_trusted(edit.file, edit.after)
            return
        is_free = self._is_free(edit)  # or else the owner has approved the diff
        if is_free:
            self._announce(context, edit)
        if edit.after.strip():
            hosts = () if is_free else self._kept_hosts(edit)
            self.authors.record_untrusted(edit.file, edit.before, edit.after, is_free, hosts)

    def after_save(self, context: ToolContext, path: Path) -> Output | None:
        folder, catalog = self.versions.folder, self.functions.catalog
        if not path.is_relative_to(folder) or not is_source(path.name):
            return None
        if path.parent != folder:
            return Output("It was not deployed: only the files directly in functions/ are.")
        if is_blank := not path.read_bytes().strip():
            path.unlink()
        files = self.functions.deployer.sync([path.name], again=True, cause=context.ctx.run)
        if context.scope.role != "repair":
            catalog.adopt(context.ctx.tx, path.name, context.scope.chat, context.scope.route)
        sources = {file: source for file in files if (source := self.store.source(file))}
        files = sorted(sources, key=lambda file: not sources[file].error)
        reports = [f"It is empty, so functions/{path.name} was removed."] if is_blank else []
        reports += [catalog.describe(file) for file in files[:MAX_SHOWN]]
        if len(files) > MAX_SHOWN:
            reports.append(f"[and {len(files) - MAX_SHOWN} more]")
        outside = any(source.outside for source in sources.values())
        return Output("\n".join(reports) or "No function uses this helper yet.", exposed=outside)

    def trusts(self, path: Path) -> bool | None:
        if path.parent != self.versions.folder or not is_source(path.name):
            return None
        try:
            return not self.authors.of(path.name, self.versions.text(path.name))
        except UserError:
            return False

    def _edit(self, change: FileChange) -> Edit | None:
        if change.path.parent != self.versions.folder or not is_source(change.path.name):
            return None
        return Edit(change.path.name, _text(change.before), _text(change.after))

    def _is_trusted(self, scope: Scope, change: FileChange, edit: Edit) -> bool:
        """An edit leaves the rest of the file as it was, and as untrusted as it was."""
        return not scope.exposed and not (change.is_partial and self.authors.of(edit.file, edit.before))

    def _is_free(self, edit: Edit) -> bool:
        """Whether the file holds only free functions, both before and after."""
        sandbox = self.functions.children.sandbox
        if is_helper(edit.file) or sandbox.is_off or sandbox.fault():
            return False
        after = self._outline(edit.file, edit.after)
        if after.why_not_free or not self._was_free(edit):
            return False
        source = self.store.source(edit.file)
        added = set(after.names) - set(source.names if source else ())
        if any(map(self.store.get, added)) or any(map(self.reach.has_grants, source.names if source else ())):
            return False
        return not added or self._free_count() + len(added) <= MAX_FREE_FUNCTIONS

    def _was_free(self, edit: Edit) -> bool:
        if save := self.authors.of(edit.file, edit.before):
            return save.free
        if not edit.before.strip():
            return True
        # Of what the owner saved, only a plain watcher is open to change.
        with suppress(UserError):
            before = self._outline(edit.file, edit.before)
            return bool(before.reads) and not before.why_not_free
        return False

    def _free_count(self) -> int:
        return sum(self.reach.trust(self.versions.load(each.version)).free for each in self.store.all())

    def _outline(self, file: str, text: str) -> Outline:
        return outline(self.versions.read(file, {file: text})) if text.strip() else NOTHING

    def _read_permissions(self, scope: Scope, edit: Edit) -> list[Permission]:
        """A new address counts as a followed link. One that the model composed could carry data, so it is asked."""
        known, permissions = self._outline(edit.file, edit.before).reads, []
        for function in self._outline(edit.file, edit.after).functions:
            for url in (url for url in function.reads if url not in known):
                if self.reach.links.permissions(scope, url):
                    about = {"job": job_of(function.name), "detail": f"{function.name} runs {self._when(function)}."}
                    permissions.append(Permission(kind="read", subject=canonical(url), **about))
        return permissions

    def _kept_hosts(self, edit: Edit) -> tuple[str, ...]:
        """An untrusted call can keep the hosts that a file spelled out before. New ones go in `hosts`."""
        save = self.authors.of(edit.file, edit.before)
        return tuple(sorted(set(save.hosts if save else spelled_hosts(edit.before)) & set(spelled_hosts(edit.after))))

    def _granted(self, name: str) -> list[str]:
        return [] if self.store.status(name).removed and not self.store.get(name) else self.reach.granted(name)

    def _reach_lines(self, edit: Edit) -> Iterable[str]:
        """The whole reach of every function that the change touches."""
        if not edit.after.strip():
            yield "The file will be removed."
            return
        for version in self._touched(edit):
            others = (text for file, text in version.sources.items() if file != edit.file)
            spelled = [*self._kept_hosts(edit), *(host for text in others for host in self.reach.hosts_of(text))]
            for function in outline(version).functions:
                reach = [(KINDS["read"].action, url) for url in function.reads]
                hosts = sorted({*function.hosts, *spelled})
                reach += [(KINDS["host"].action, host) for host in hosts]
                reach += [(KINDS["secret"].action, name) for name in sorted(spelled_secrets(version))]
                actions = {action.format(subject): action.format(span(subject)) for action, subject in reach}
                actions |= {each: span(each) for each in self._granted(function.name) if each not in actions}
                yield f"{span(function.name)} runs {self._when(function)}.{_purpose(function)}"
                for action in actions.values() or ["have no network of its own"]:
                    yield f"- It will {action}."
                reached = sorted({*hosts, *(host for url in function.reads for host in spelled_hosts(url))})
                for name in sorted(spelled_secrets(version)):
                    yield from self._unbound(name, reached)

    def _unbound(self, secret: str, hosts: list[str]) -> Iterator[str]:
        """Approving a function binds no secret, so say if the daemon would fill it in for none of these hosts."""
        exact = [host for host in hosts if "*" not in host]
        with suppress(UserError):  # a host that is no address is refused when the file is deployed
            if exact and not any(self.reach.secrets.may_go_to(secret, host) for host in exact):
                commands = " or ".join(span(f"/bind {secret} {host}") for host in exact)
                yield f"- It cannot use {span(secret)} there until you send {commands}."

    def _touched(self, edit: Edit) -> list[Version]:
        files = self.versions.files() if is_helper(edit.file) else [edit.file]
        versions = []
        for file in (file for file in files if not is_helper(file)):
            with suppress(UserError):  # a file that cannot be read is not deployed
                versions.append(self.versions.read(file, {edit.file: edit.after}))
        return [version for version in versions if edit.file in version.sources]

    def _announce(self, context: ToolContext, edit: Edit) -> None:
        """A repair sends a notice of its own."""
        if context.scope.role == "repair" or edit.before == edit.after:
            return
        before, after = self._outline(edit.file, edit.before), self._outline(edit.file, edit.after)
        verb = "removed" if not after.functions else "changed" if before.functions else "set up"
        lines = [f"I {verb} the function {', '.join(map(span, after.names or before.names))}."]
        for function in after.functions:
            reads = f" and reads {', '.join(map(span, function.reads))}" if function.reads else ""
            lines.append(f"It runs {self._when(function)}{reads}.{_purpose(function)}")
        button = self.functions.undo_button(edit.file) if before.functions else _remove_button(edit.file)
        scope = context.scope
        self.functions.catalog.chats.notify(
            context.ctx.tx, scope.chat, " ".join(lines), scope.route, outside=True, buttons=[button]
        )

    def _when(self, function: Function) -> str:
        settings = self.functions.catalog.settings
        try:
            times = [in_words(each, settings.zone) for each in function.timetables(settings.timezone).values()]
        except UserError:  # the save reports it
            times = ["on a schedule that is not valid"]
        events = [EVENTS.get(event, f"on the event {span(event)}") for event in function.on]
        return ", ".join([*times, *events, *(["on its webhook"] if function.webhook else [])]) or "when called"


def _purpose(function: Function) -> str:
    """Its docstring is its author's claim, which nothing has checked."""
    return f" Its description: {span(function.about)}" if function.about else ""


def _remove_button(file: str) -> Button:
    return Button(label="Remove it", command=f"/functions remove {file}")


def _text(content: bytes) -> str:
    try:
        return decode_source(content)
    except (SyntaxError, UnicodeError):  # never deployed
        return content.decode(errors="replace")
