"""From files to live functions. Any process may do it, any number of times: only a change changes anything."""

import logging
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from pydantic import ValidationError

from agentd.durable import Batch, Context, Run
from agentd.errors import UserError
from agentd.safety.access import Access
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.child import Fault, Outcome
from agentd.sidecar.children import Children
from agentd.sidecar.models import CONSENT, Function, Source, wrong
from agentd.sidecar.versions import Version, Versions, is_helper

IMPORTS_AT_ONCE = 3
log = logging.getLogger(__name__)


class Clash(UserError):
    pass


class Deployer:
    def __init__(self, catalog: Catalog, versions: Versions, children: Children) -> None:
        self.catalog = catalog
        self.versions = versions
        self.children = children

    def sync(self, files: Collection[str] | None = None, again: bool = False, cause: Run | None = None) -> list[str]:
        """Catch up with these files, or with all, and return those that they bear on.

        `again` also tries a file that has not changed since it failed.
        """
        if files is None or any(map(is_helper, files)):
            named = {name for name in (*self.versions.files(), *self.catalog.sources()) if not is_helper(name)}
            files = [file for file in sorted(named) if files is None or file in files or self._uses(file, files)]
        present = [file for file in files if self.versions.exists(file)]
        stale = [file for file in present if self._is_stale(file, again)]
        with ThreadPoolExecutor(IMPORTS_AT_ONCE) as pool:
            list(pool.map(lambda file: self._deploy(file, cause), stale))
        # After the others, so that the functions of a renamed file are never gone.
        for file in (gone := set(files) - set(present)):
            self._remove(file)
        if stale or gone:
            for file, source in self.catalog.sources().items():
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
        except UserError as problem:
            return problem

    def _is_stale(self, file: str, again: bool) -> bool:
        source = self.catalog.source(file)
        return not source or source.version != _id(self._read(file)) or (again and bool(source.error))

    def _deploy(self, file: str, cause: Run | None) -> None:
        while self.versions.exists(file):
            version = self._read(file)
            try:
                found = version if isinstance(version, UserError) else self._inspect(version, cause)
            except UserError as problem:
                found = problem
            with self.catalog.changing() as tx:
                if _id(self._read(file)) == _id(version):  # or else it was saved again meanwhile
                    tx.cause = cause
                    self._record(tx, file, _id(version), found)
                    return

    def seek_consent(self, ctx: Context) -> None:
        """The handler of `CONSENT`."""
        version, access = self.versions.load(ctx.input["version"]), Access(chat=str(ctx.run.conversation))
        code = "\n\n".join(f"# functions/{name}\n{source}" for name, source in version.sources.items())

        def deploy() -> None:
            self.children.approve(ctx.tx, version)
            ctx.flush()
            self.sync([version.file], again=True, cause=ctx.run)
            self.catalog.adopt(ctx.tx, version.file, access.chat, None)
            self.catalog.chats.notify(ctx.tx, access.chat, self.catalog.describe(version.file))

        self.children.sandbox.seek_approval(ctx, access, f"functions/{version.file}", code)
        ctx.step("deploy", deploy)

    def _ask_first(self, version: Version, cause: Run | None) -> None:
        """A question about an earlier version is withdrawn."""
        chat, group = (cause and cause.conversation) or self.catalog.chats.default(), f"consent:{version.file}"
        self.versions.store(version)
        with self.catalog.changing() as tx:
            if all(run.input["version"] != version.id for run in self.catalog.engine.members(group)):
                tx.cancel(group)
                tx.spawn(CONSENT, {"version": version.id}, group=group, conversation=chat)
        raise UserError("No sandbox works on this machine, so it goes live once the owner has approved it.")

    def _inspect(self, version: Version, cause: Run | None) -> list[Function]:
        """Import it in a child that is thrown away."""
        if not self.children.may_run(version):
            self._ask_first(version, cause)
        try:
            with self.children.start(version) as (guest, order):
                ended = Outcome.model_validate(guest.exchange(order).arguments)
        except Fault as fault:
            raise UserError(f"The import did not finish. {fault}") from None
        if ended.error:
            raise UserError(ended.error.text)
        if not ended.value:
            raise UserError("It has no @function. The name of a shared helper file must start with `_`.")
        functions = [self._checked(version, declared) for declared in ended.value]
        if twice := [name for name, count in Counter(function.name for function in functions).items() if count > 1]:
            raise UserError(f"Duplicate name: it defines {twice[0]} twice.")
        self.versions.store(version)
        return functions

    def _checked(self, version: Version, declared: dict[str, object]) -> Function:
        try:
            function = Function.model_validate({**declared, "file": version.file, "version": version.id})
        except ValidationError as errors:
            raise UserError(wrong(errors, declared.get("name"))) from None
        function.timetables(self.catalog.settings.timezone)
        return function

    def _record(self, tx: Batch, file: str, version: str, found: list[Function] | UserError) -> None:
        before = self.catalog.source(file)
        if before and before.version == version and not before.error:
            return
        names = before.names if before else ()
        if isinstance(found, list):
            found = self._clash(found) or found
        if isinstance(found, UserError):
            log.warning("functions/%s is not live: %s", file, str(found).partition("\n")[0])
            source = Source(version=version, names=names, error=str(found), clashes=isinstance(found, Clash))
        else:
            source = Source(version=version, names=tuple(function.name for function in found))
            self._retire(tx, file, set(names) - set(source.names))
            for function in found:
                self._publish(tx, function)
        tx.redis("HSET", "function-files", file, tx.encode(source))

    def _clash(self, functions: list[Function]) -> Clash | None:
        for function in functions:
            other = self.catalog.get(function.name)
            if other and other.file != function.file and self.versions.exists(other.file):
                return Clash(f"Duplicate name: {other.path} already defines {function.name}. Rename one of them.")
        return None

    def _publish(self, tx: Batch, function: Function) -> None:
        old, standing = self.catalog.get(function.name), self.catalog.standing(function.name)
        if old == function:  # a broken edit was undone
            return
        if standing.paused == "failing":
            standing = standing.model_copy(update={"paused": "no"})
        self.catalog.note(tx, function.name, paused=standing.paused, failures=None, failing_since=None, repairs=None)
        self.catalog.replace(tx, old, function, standing.pauses(function))
        tx.emit("function.deployed", {"function": function.name, "file": function.file, "version": function.version})

    def _retire(self, tx: Batch, file: str, names: Collection[str]) -> None:
        """Their state stays, in case they come back."""
        for function in filter(None, map(self.catalog.get, names)):
            if function.file == file:
                self.catalog.replace(tx, function, None)
                self.catalog.note(tx, function.name, removed=1)

    def _remove(self, file: str) -> None:
        with self.catalog.changing() as tx:
            if not self.versions.exists(file) and (source := self.catalog.source(file)):
                self._retire(tx, file, source.names)
                tx.redis("HDEL", "function-files", file)


def _id(version: Version | UserError) -> str:
    return version.id if isinstance(version, Version) else str(version)
