"""What a feature hands to `build()`, and the set of all features as the rest of the daemon sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentd.durable import Batch, Context, Handler, Role, Run
from agentd.llm.spending import Payer
from agentd.loop.models import Button
from agentd.loop.scope import Ending, Opening, Scope
from agentd.loop.tools import Output, Tool, Toolbox, ToolContext
from agentd.loop.views import RunView
from agentd.safety.access import Access, Permission
from agentd.storage.erasure import Erasure

# Tells the model about one topic. The second argument names one item, or is empty. The result says if it is untrusted.
Lookup = Callable[[Scope, str], Output]


@dataclass
class CommandReply:
    """What a command may add to the text that it answers with."""

    buttons: list[Button] = field(default_factory=list)
    # A command line, such as `/secret NAME`. The owner's next message is run as the rest of it, and is never stored.
    hide_next: str = ""


@dataclass(frozen=True)
class CommandContext:
    """A chat command as the owner typed it. What the command changes goes in `tx`, so a redelivery changes nothing."""

    conversation: str
    route: str
    argument: str
    tx: Batch
    position: float | None = None  # these two as in `Incoming`
    as_of: float | None = None
    reply: CommandReply = field(default_factory=CommandReply)
    id: str = ""  # of the message, for a command whose effect cannot go in `tx`


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    run: Callable[[CommandContext], str]
    conceal: Callable[[str], str] = str  # the argument as it may be shown and stored, if it can hold a secret
    recognizes: Callable[[str], bool] = lambda text: False  # a plain message that is to be run as its argument


@dataclass(frozen=True)
class Daemon:
    """Work that lasts as long as a role's process, and is started again if it raises.

    A coroutine function runs on the gateway's event loop, and any other function in a thread.
    """

    role: Role
    run: Callable[[], Any]


@dataclass(frozen=True)
class PeriodicTask:
    """Housekeeping in the gateway. Nothing is stored, so it also runs at each start."""

    seconds: float
    run: Callable[[], object]


@dataclass(frozen=True)
class FileChange:
    """What `write` or `edit` is about to do to a standing file."""

    path: Path
    before: bytes
    after: bytes
    diff: str
    is_partial: bool  # an edit, whose caller may never have seen the rest of the file


@dataclass(frozen=True)
class Undoable:
    """A change to something other than a file, which /undo can take back."""

    kind: str  # a key of `Feature.undoers`
    label: str  # for the owner, such as "added the event Dentist"
    data: Any  # JSON: what the undoer needs


# Reverses a change, or raises `UserError` to leave it alone. It may return the reversal, so that it can be undone too.
Undoer = Callable[[Undoable], Undoable | None]


class TurnHooks:
    """How a feature takes part in turns. Hooks are called inside a step, so what they add to its batch happens once."""

    def on_message(self, message: CommandContext) -> str | None:
        """The owner wrote `message.argument`. Return a reply to handle it as a command, with no turn."""

    def status(self, conversation: str) -> list[str]:
        """Lines for /status."""
        return []

    def on_grant(self, conversation: str, tx: Batch) -> bool:
        """The owner granted what work in this conversation lacked. Return whether that work was resumed."""
        return False

    def on_open(self, ctx: Context, opening: Opening) -> None:
        """A turn is about to start. Its scope and its first entries may be changed."""

    def before_think(self, ctx: Context, scope: Scope) -> str | None:
        """Return advice for the next model call, or raise `Halt` to end the turn."""

    def on_close(self, ctx: Context, ending: Ending) -> None:
        """The turn has its answer, which may be changed or kept out of the chat."""

    def on_abort(self, run: Run, reason: str | None, tx: Batch) -> None:
        """The turn failed for this reason or, with None, was cancelled by its id."""

    def on_stop(self, conversation: str, tx: Batch) -> None:
        """The owner sent /stop or /new."""

    def on_hold(self, ctx: Context, payer: Payer, reason: str) -> None:
        """Work has to wait for a model, because of an outage, a missing key or the spending cap."""

    def on_facts(self, ctx: Context, scope: Scope, facts: list[str]) -> None:
        """These lasting facts were found in turns that are leaving the context."""

    def around_change(self, ctx: Context, access: Access, path: Path | None) -> AbstractContextManager[None]:
        """Entered while a run changes files: around a save, with its real path, and around a command, with None."""
        return nullcontext()

    def folder_permissions(self, access: Access) -> list[Permission]:
        """What changing an open folder needs, for those that need anything. Each subject is such a folder."""
        return []

    def on_undoable(self, ctx: Context, access: Access, action: Undoable) -> None:
        """A feature has made this change."""

    def save_permissions(self, scope: Scope, change: FileChange) -> list[Permission] | None:
        """What the change needs in place of an approved diff, if the file is this feature's."""

    def before_save(self, context: ToolContext, change: FileChange) -> None:
        """The change is allowed, and is written next."""

    def after_save(self, context: ToolContext, path: Path) -> str | Output | None:
        """`write` or `edit` saved a file. Return a remark for the result: an `Output` if it may be untrusted."""

    def trusts(self, path: Path) -> bool | None:
        """Whether a standing file of this feature's holds only trusted text. None for any other file."""


@dataclass(frozen=True, kw_only=True)
class Feature:
    tools: Sequence[Tool[Any]] = ()
    commands: Sequence[Command] = ()
    runs: Sequence[Handler[Any, Any]] = ()
    views: Sequence[RunView] = ()  # of the runs that the owner should see
    # Parts of the system prompt, by heading. A change within an epoch reaches the model as a note.
    sections: Mapping[str, Callable[[Scope], str]] = field(default_factory=dict)
    lookups: Mapping[str, Lookup] = field(default_factory=dict)  # for the `look_up` tool, by topic
    hooks: TurnHooks | None = None
    undoers: Mapping[str, Undoer] = field(default_factory=dict)  # by the kind given to `Features.record_undoable`
    daemons: Sequence[Daemon] = ()
    periodic_tasks: Sequence[PeriodicTask] = ()
    # Takes a text out of its own files, and may be called twice. Redis is done for it (`agentd.loop.erasing`).
    erase: Callable[[Erasure], None] = lambda erasure: None
    # For `status`: what makes the daemon unhealthy, what else is wrong, and facts by label.
    faults: Callable[[], list[str]] = list
    problems: Callable[[], list[str]] = list
    details: Callable[[], dict[str, str]] = dict


class Features:
    """Features are built on the loop, and the loop calls them. So this is made empty first, and `build()` loads it."""

    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {}  # the engine holds this very mapping
        self.load()

    def load(self, *features: Feature) -> None:
        self._features = features
        self.tools = Toolbox(tool for feature in features for tool in feature.tools)
        self.commands = {command.name: command for feature in features for command in feature.commands}
        self.handlers |= {handler.kind.name: handler for feature in features for handler in feature.runs}
        self.views = [view for feature in features for view in feature.views]
        self.lookups = {topic: lookup for feature in features for topic, lookup in feature.lookups.items()}
        self.hooks = [feature.hooks for feature in features if feature.hooks]
        self.undoers = {kind: undoer for feature in features for kind, undoer in feature.undoers.items()}
        self.daemons = [daemon for feature in features for daemon in feature.daemons]
        self.periodic_tasks = [task for feature in features for task in feature.periodic_tasks]

    def sections(self, scope: Scope) -> dict[str, str]:
        return {name: write(scope).strip() for feature in self._features for name, write in feature.sections.items()}

    def erase(self, erasure: Erasure) -> None:
        for feature in self._features:
            feature.erase(erasure)

    def faults(self) -> list[str]:
        return [fault for feature in self._features for fault in feature.faults() if fault]

    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for feature in self._features for problem in feature.problems() if problem))

    def details(self) -> dict[str, str]:
        return {label: text for feature in self._features for label, text in feature.details().items() if text}

    def folder_permissions(self, access: Access) -> list[Permission]:
        return [permission for hooks in self.hooks for permission in hooks.folder_permissions(access)]

    def record_undoable(self, ctx: Context, access: Access, action: Undoable) -> None:
        """Call it in the step that made the change."""
        for hooks in self.hooks:
            hooks.on_undoable(ctx, access, action)

    @contextmanager
    def changing(self, ctx: Context, access: Access, path: Path | None) -> Iterator[None]:
        with ExitStack() as stack:
            for hooks in self.hooks:
                stack.enter_context(hooks.around_change(ctx, access, path))
            yield
