"""Turns files into live functions. Any process may do it at any time: a file that has not changed is left alone."""

import logging
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor

from pydantic import ValidationError

from agentd.durable import Batch, Context, Run
from agentd.durable.events import FUNCTION_DEPLOYED
from agentd.errors import UserError
from agentd.loop.outputs import clip
from agentd.safety.access import Access
from agentd.safety.quoting import code_block, span
from agentd.sidecar.authors import Authors
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.child import Fault, Outcome
from agentd.sidecar.children import Children
from agentd.sidecar.models import BROKEN_SAVE, CONSENT, ConsentInput, Function, Source, explain_invalid
from agentd.sidecar.versions import Version, Versions, is_helper, is_source

MAX_PARALLEL_IMPORTS = 3
MAX_PARALLEL_SYNCS = 8
DEBOUNCE_SECONDS, RECHECK_SECONDS = 0.05, 2
log = logging.getLogger(__name__)
BROKEN_SAVE_DELAY = 10  # seconds, since an editor may save in the middle of a line


class Clash(UserError):
    """Another file already has a function of that name."""


class ImportFailed(UserError):
    """The import may have read files before it failed, and its error may quote them."""


class Deployer:
    def __init__(self, catalog: Catalog, versions: Versions, children: Children) -> None:
        self.catalog = catalog
        self.store = catalog.store
        self.versions = versions
        self.children = children
        self.reach = children.reach
        self.authors = Authors(self.store, versions)

    def watch(self, polling: bool) -> None:
        """Deploy each change, for ever. Syncs run in parallel, so that an import that hangs delays no other file."""
        from agentd.storage.watch import watch

        self.catalog.follow_zone()
        folder, pool = self.versions.folder, ThreadPoolExecutor(MAX_PARALLEL_SYNCS)
        syncs: set[Future[list[str]]] = set()
        changes = watch({folder: False}, lambda path: is_source(path.name), DEBOUNCE_SECONDS, RECHECK_SECONDS, polling)
        try:
            for paths in changes:
                folder.mkdir(exist_ok=True)
                if paths is None:
                    syncs.add(pool.submit(self.sync, again=True))
                elif paths:
                    syncs.add(pool.submit(self.sync, {path.name for path in paths}))
                for sync in [sync for sync in syncs if sync.done()]:
                    syncs.remove(sync)
                    sync.result()  # after an error this method is started again, and syncs every file
        finally:
            changes.close()
            pool.shutdown(wait=False)

    def sync(self, files: Collection[str] | None = None, again: bool = False, cause: Run | None = None) -> list[str]:
        """Deploy or remove these files, or all. Returns those that exist, with the users of any helper among them.

        `again` also tries a file that has not changed since it failed.
        """
        if files is None or any(map(is_helper, files)):
            named = {name for name in (*self.versions.files(), *self.store.sources()) if not is_helper(name)}
            files = [file for file in sorted(named) if files is None or file in files or self._uses(file, files)]
        present = [file for file in files if self.versions.exists(file)]
        stale = [file for file in present if self._is_stale(file, again)]
        with ThreadPoolExecutor(MAX_PARALLEL_IMPORTS) as pool:
            list(pool.map(lambda file: self._deploy(file, cause), stale))
        # After the others, so that the functions of a renamed file are never gone.
        gone = set(files) - set(present)
        for file in gone:
            self._remove(file)
        if stale or gone:
            for file, source in self.store.sources().items():
                if source.clashes and file not in stale:
                    self._deploy(file, cause)
        return present

    def _uses(self, file: str, helpers: Collection[str]) -> bool:
        version = self._read(file)
        if isinstance(version, UserError) or any(helper in version.sources for helper in helpers):
            return True
        return self._is_stale(file, again=False)

    def _read(self, file: str) -> Version | UserError:
        try:
            return self.versions.read(file)
        except UserError as error:
            return error

    def _is_stale(self, file: str, again: bool) -> bool:
        source = self.store.source(file)
        return not source or source.version != _id(self._read(file)) or (again and bool(source.error))

    def _deploy(self, file: str, cause: Run | None) -> None:
        while self.versions.exists(file):
            version = self._read(file)
            try:
                found = version if isinstance(version, UserError) else self._inspect(version, cause)
            except UserError as error:
                found = error
            with self.store.changing() as tx:
                if _id(self._read(file)) == _id(version):  # or else it was saved again meanwhile
                    tx.cause = cause
                    is_untrusted = isinstance(version, Version) and self.reach.trust(version).untrusted
                    self._record(tx, file, _id(version), found, is_untrusted or isinstance(found, ImportFailed))
                    return

    def seek_consent(self, ctx: Context, input: ConsentInput) -> None:
        """Ask the owner before code runs without a sandbox."""
        version, access = self.versions.load(input.version), Access(chat=str(ctx.run.conversation))
        code = "\n\n".join(f"# functions/{name}\n{source}" for name, source in version.sources.items())

        def deploy() -> None:
            self.store.approve(ctx.tx, version.id)
            ctx.flush()
            self.sync([version.file], again=True, cause=ctx.run)
            self.catalog.adopt(ctx.tx, version.file, access.chat, None)
            source = self.store.source(version.file)
            report, outside = self.catalog.describe(version.file), bool(source and source.outside)
            self.catalog.chats.notify(ctx.tx, access.chat, report, outside=outside)

        self.children.sandbox.seek_approval(ctx, access, f"functions/{version.file}", code)
        ctx.step("deploy", deploy)

    def _ask_first(self, version: Version, cause: Run | None) -> None:
        """A question about an earlier version is withdrawn."""
        chat, group = (cause and cause.conversation) or self.catalog.chats.default(), f"consent:{version.file}"
        self.versions.store(version)
        with self.store.changing() as tx:
            if all(CONSENT.input_of(run).version != version.id for run in self.catalog.engine.members(group)):
                tx.cancel(group)
                tx.spawn(CONSENT, ConsentInput(version=version.id), group=group, conversation=chat)
        raise UserError("No sandbox works on this machine, so it goes live once the owner has approved it.")

    def _inspect(self, version: Version, cause: Run | None) -> list[Function]:
        """Import it in a child that is thrown away."""
        for file, text in version.sources.items():
            self.authors.of(file, text)  # records an edit of the owner's, before any of it runs
        if not self.children.may_run(version):
            self._ask_first(version, cause)
        try:
            with self.children.start(version) as (guest, order):
                ended = Outcome.model_validate(guest.exchange(order).arguments)
        except Fault as fault:
            raise ImportFailed(f"The import did not finish. {fault}") from None
        if ended.error:
            raise (ImportFailed if guest.files.read_outside else UserError)(ended.error.text)
        if not ended.value:
            raise UserError("It has no @function. The name of a shared helper file must start with `_`.")
        functions = [self._checked(version, declared) for declared in ended.value]
        if twice := [name for name, count in Counter(function.name for function in functions).items() if count > 1]:
            raise UserError(f"Duplicate name: it defines {twice[0]} twice.")
        self.reach.check(version, functions)
        self.versions.store(version)
        return functions

    def _checked(self, version: Version, declared: dict[str, object]) -> Function:
        try:
            function = Function.model_validate({**declared, "file": version.file, "version": version.id})
        except ValidationError as errors:
            raise UserError(explain_invalid(errors, declared.get("name"))) from None
        function.timetables(self.catalog.settings.timezone)
        return function

    def _record(self, tx: Batch, file: str, version: str, found: list[Function] | UserError, outside: bool) -> None:
        before = self.store.source(file)
        if before and before.version == version and not before.error:
            return
        names = before.names if before else ()
        if isinstance(found, list):
            found = self._clash(found) or found
        if isinstance(found, UserError):
            log.warning("functions/%s is not live: %s", file, str(found).partition("\n")[0])
            source = Source(
                version=version, names=names, error=str(found), clashes=isinstance(found, Clash), outside=outside
            )
        else:
            source = Source(version=version, names=tuple(function.name for function in found), outside=outside)
            self._retire(tx, file, set(names) - set(source.names))
            for function in found:
                self._publish(tx, function, outside)
        self.store.put_source(tx, file, source)
        is_new = not before or before.version != version
        if is_new or tx.cause:
            tx.cancel(f"broken:{file}")
        # The agent reads the outcome of its own saves, and a missing sandbox brings a question of its own.
        if is_new and source.error and not tx.cause and not self.children.sandbox.fault():
            tx.spawn(BROKEN_SAVE, file, at=self.catalog.engine.now() + BROKEN_SAVE_DELAY, group=f"broken:{file}")

    def report_broken(self, ctx: Context, file: str) -> None:
        def tell() -> None:
            if (source := self.store.source(file)) and source.error:
                kept = f"The last good version of {', '.join(source.names)} still runs." if source.names else ""
                text = f"{span(f'functions/{file}')} was saved, but cannot be used. {kept}".strip()
                name = source.names[0] if source.names else ""
                self.catalog.notify(ctx.tx, name, f"{text}\n{code_block(clip(source.error, 1500))}", source.outside)

        ctx.step("tell", tell)

    def _clash(self, functions: list[Function]) -> Clash | None:
        for function in functions:
            other = self.store.get(function.name)
            if other and other.file != function.file and self.versions.exists(other.file):
                return Clash(f"Duplicate name: {other.path} already defines {function.name}. Rename one of them.")
        return None

    def _publish(self, tx: Batch, function: Function, outside: bool) -> None:
        old, status = self.store.get(function.name), self.store.status(function.name)
        if old == function:  # a broken edit was undone
            return
        if status.removed:
            self.store.update_status(tx, function.name, removed=None, removed_version=None, orphaned=1)
            if not old and status.removed_version != function.version:
                self.reach.end_grants(tx, function.name)
        if status.paused == "failing":
            status = status.model_copy(update={"paused": "no"})
        self.store.update_status(
            tx, function.name, paused=status.paused, failures=None, failing_since=None, repairs=None
        )
        self.catalog.replace(tx, old, function, status.pauses(function))
        event = {"function": function.name, "file": function.file, "version": function.version}
        tx.emit(FUNCTION_DEPLOYED, {**event, "outside": True} if outside else event)

    def _retire(self, tx: Batch, file: str, names: Collection[str]) -> None:
        """Their state stays, in case they come back."""
        for function in filter(None, map(self.store.get, names)):
            if function.file == file:
                self.catalog.replace(tx, function, None)
                self.store.update_status(tx, function.name, removed=1, removed_version=function.version)

    def _remove(self, file: str) -> None:
        with self.store.changing() as tx:
            if not self.versions.exists(file) and (source := self.store.source(file)):
                self._retire(tx, file, source.names)
                self.store.delete_source(tx, file)


def _id(version: Version | UserError) -> str:
    return version.id if isinstance(version, Version) else str(version)
