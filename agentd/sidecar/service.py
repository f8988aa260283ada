"""What the commands, the tools, the hooks and the console can ask of functions."""

import builtins
import time
from collections.abc import Callable
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from agentd.durable import Engine, Run, Step
from agentd.errors import UserError
from agentd.loop.models import Button
from agentd.loop.store.chats import Chats
from agentd.safety.access import Access
from agentd.safety.history import History, Revision
from agentd.safety.quoting import span
from agentd.safety.sandbox import Sandbox
from agentd.safety.secrets import Secrets
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.children import Children
from agentd.sidecar.deployer import Deployer
from agentd.sidecar.models import FUNCTION, Function, Source, Status, digest
from agentd.sidecar.reach import Reach, ToolGrants
from agentd.sidecar.versions import Versions
from agentd.storage.config import Settings

OWN_STEPS = ("begin", "end")


@dataclass(frozen=True)
class Report:
    """One run of a function."""

    id: str
    status: str
    trigger: str
    version: str | None
    created: float
    finished: float | None
    input: Any
    result: Any
    error: str | None  # or why it was not started
    output: str
    outside: bool  # any of this may be outside text
    refused: tuple[str, ...] = ()  # hosts


class FunctionService:
    def __init__(
        self, engine: Engine, settings: Settings, chats: Chats, sandbox: Sandbox, secrets: Secrets, servers: ToolGrants
    ) -> None:
        self.catalog = catalog = Catalog(engine, settings, chats)
        self.store = catalog.store
        self.secrets = secrets
        self.engine = engine
        self.home = sandbox.policy.home
        self.versions = Versions(self.home)
        self.reach = Reach(catalog, sandbox.policy, secrets, servers)
        self.children = Children(sandbox, catalog, self.reach)
        self.deployer = Deployer(catalog, self.versions, self.children)

    def reach_of(self, name: str) -> tuple[Access, tuple[str, ...]]:
        """A function's access and its `reads`, for a feature that fetches on its behalf."""
        function = self.store.find(name)
        trust = self.reach.trust(self.versions.load(function.version))
        return self.reach.access(function, trust), tuple(function.reads)

    def list(self) -> builtins.list[dict[str, Any]]:
        """Every live function, then every file that has an error and no live function."""
        sources, live = self.store.sources(), self.store.all()
        dues = self.catalog.schedules.dues("function ")
        pairs = zip(live, self.store.statuses([function.name for function in live]), strict=True)
        rows = [_row(function, sources.get(function.file), status, dues.get) for function, status in pairs]
        blank: dict[str, Any] = {"status": "broken", "triggers": [], "next": None, "about": "", "version": None}
        blank |= {"health": "broken", "failures": 0}
        return rows + [
            {"name": file.removesuffix(".py"), "file": f"functions/{file}", **blank, "error": source.error}
            for file, source in sources.items()
            if source.error and not source.names
        ]

    def show(self, name: str) -> dict[str, Any]:
        """It holds the webhook's secret, so it is for the owner alone."""
        if not self.store.get(name) and (source := self.store.source(f"{name}.py")) and not source.names:
            return {"name": name, "file": f"functions/{name}.py", "status": "broken", "error": source.error}
        function = self.store.find(name)
        status, version = self.store.status(name), self.versions.load(function.version)
        trust = self.reach.trust(version)
        return _row(function, self.store.source(function.file), status, self.catalog.schedules.next) | {
            "upcoming": [slot.isoformat(" ", "seconds") for slot in self.catalog.upcoming(function)],
            **function.model_dump(include={"timezone", "timeout", "overlap", "retries"}),
            "free": trust.free,
            "reads": builtins.list(function.reads),
            "hosts": sorted({*function.hosts, *trust.hosts}),
            "chat": status.chat or self.catalog.chats.default(),
            "webhook_secret": self._webhook_secret(name) if function.webhook else None,
            "source": version.sources[function.file],
        }

    def _webhook_secret(self, name: str) -> str | None:
        """Made when it is first shown, since every secret is searched for in all that is stored."""
        secret = webhook_secret_name(name)
        if not self.secrets.get(secret):
            self.secrets.set(secret, token_hex(24))
        return self.secrets.get(secret)

    def start(self, name: str, input: Any = None) -> str:
        """Run it now for the owner, even if it is paused."""
        with self.engine.batch() as tx:
            return self.catalog.start(tx, self.store.find(name), "owner", input, outside=False)

    def start_from_webhook(self, function: Function, body: Any, delivery: str | None) -> str:
        """A repeated delivery id starts no second run, even once the first is no longer on record."""
        id = delivery and digest([function.name, delivery])
        with self.engine.batch(once=f"hook {id}" if id else "") as tx:
            return self.catalog.start(tx, function, "webhook", body, outside=True, id=id)

    def get(self, name: str) -> Function | None:
        return self.store.get(name)

    def is_paused(self, function: Function) -> bool:
        return self.store.status(function.name).pauses(function)

    def describe(self, name: str) -> str:
        """Whether the function is live, and when it runs next."""
        return self.catalog.describe(self.store.find(name).file)

    def wait(self, id: str) -> Report:
        while not (run := self.engine.find(id)).finished:
            time.sleep(0.02 if time.time() - run.created < 2 else 0.25)
        return self.report(run)

    def runs(self, name: str, limit: int = 20) -> builtins.list[Report]:
        """The newest first. Those of a function that has been removed stay on record."""
        if not (runs := self.engine.runs(limit, kind=FUNCTION.name, subject=name)):
            self.store.find(name)
        return [self.report(run) for run in runs]

    def report(self, run: Run) -> Report:
        input, metadata = FUNCTION.input_of(run), self.engine.metadata(run.id)
        return Report(
            id=run.id,
            status=run.status,
            trigger=input.input.trigger,
            version=metadata.get("function_version"),
            created=run.created,
            finished=run.finished,
            input=input.data,
            result=run.result,
            error=run.error or metadata.get("refusal"),
            output=metadata.get("output", ""),
            outside="outside" in metadata,
            refused=tuple(metadata.get("refused", "").split()),
        )

    def steps(self, id: str) -> builtins.list[str]:
        """One line each."""
        steps = (step for step in self.engine.steps(id) if step.name not in OWN_STEPS)
        return [_line(step) for step in steps if not (step.done and "started" in step.value)]

    def pause(self, name: str) -> None:
        """Its triggers stop. Runs that have begun go on."""
        with self.store.changing() as tx:
            self.catalog.pause(tx, self.store.find(name), "owner")

    def resume(self, name: str) -> None:
        with self.store.changing() as tx:
            self.catalog.resume(tx, self.store.find(name))

    def history(self, name: str, limit: int = 20) -> builtins.list[Revision]:
        if not (revisions := History(self.home).log(self.path(name), limit)):
            self.store.find(name)
        return revisions

    def diff(self, name: str, revision: str) -> str:
        return History(self.home).diff(revision, self.path(name))

    def rollback(self, name: str, revision: str | None = None) -> str:
        """Put back a version of its file, by default the one before, and say what is live now."""
        path = self.path(name)
        restored = History(self.home).restore(path, revision)
        files = self.deployer.sync([path.removeprefix("functions/")], again=True)
        return "\n".join([f"Rolled {path} back to {restored}.", *map(self.catalog.describe, files)])

    def trust(self, name: str) -> str:
        """The owner has read its file."""
        file = (path := self.path(name)).removeprefix("functions/")
        self.deployer.authors.record_trusted(file, self.versions.text(file))
        return f"{span(path)} now counts as your own, and may connect to the hosts that it spells out."

    def remove(self, name: str) -> str:
        """Delete its file. The history keeps a copy."""
        path = self.path(name)
        if not self.versions.exists(file := path.removeprefix("functions/")):
            raise UserError(f"There is no file {span(path)}. See /functions.")
        History(self.home).settle(path)
        (self.versions.folder / file).unlink()
        self.deployer.sync([file])
        return f"Removed {span(path)}."

    def undo_button(self, file: str) -> Button:
        """Puts the file back as it is now."""
        newest = History(self.home).log(f"functions/{file}", 1)
        return Button(
            label="Undo", command=f"/functions rollback {file}" + "".join(f" to {each.id}" for each in newest)
        )

    def path(self, name: str) -> str:
        """A file's name is accepted too, for helpers and for files that are broken or deleted."""
        if function := self.store.get(name):
            return function.path
        if "/" in (file := f"{name.removeprefix('functions/').removesuffix('.py')}.py"):
            raise UserError(f"{name!r} is not the name of a function or of a file in functions/.")
        return f"functions/{file}"

    def problems(self) -> builtins.list[str]:
        errors = {file: source.error for file, source in self.store.sources().items() if source.error}
        found = [f"functions/{file} was not deployed: {error.splitlines()[0]}" for file, error in errors.items()]
        paused = self.store.failing()
        return found + [
            f"The function {name} kept failing and is paused. See `agentd functions logs {name}`." for name in paused
        ]


def webhook_secret_name(function: str) -> str:
    return f"WEBHOOK_{function}"


def _row(
    function: Function, source: Source | None, status: Status, due: Callable[[str], float | None]
) -> dict[str, Any]:
    return {
        "name": function.name,
        "file": function.path,
        "status": "paused" if status.pauses(function) else "live",
        "health": _health(function, status),
        "failures": status.failures,  # in a row
        "triggers": function.triggers,
        "next": min(filter(None, map(due, function.schedules)), default=None),
        "about": function.about,
        "version": function.version,
        "error": source and source.error,  # of a later edit
    }


def _health(function: Function, status: Status) -> str:
    """The status, told apart by whether failures are behind it."""
    if status.pauses(function):
        return "paused by failures" if status.paused == "failing" else "paused"
    return "failing" if status.failures else "live"


def _line(step: Step) -> str:
    if not step.done:
        return f"{step.name}: unfinished"
    error = step.value.get("error")
    shown = f"raised {error['type']}: {error['message']}" if error else repr(step.value["value"])
    ellipsis = "…" if len(shown) > 200 else ""
    return f"{step.name}: {' '.join(shown[:200].split())}{ellipsis}".removesuffix(": None")
