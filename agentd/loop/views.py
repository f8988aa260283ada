"""How a feature describes its kinds of run to the owner, and what the owner may do with them."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from agentd.durable import Kind, Run


@dataclass(frozen=True)
class Action:
    """A button. Without `do` it is not offered, and `note` says what to do instead."""

    label: str = ""
    note: str = ""  # what will happen
    do: Callable[[], str] | None = None  # returns what the owner is told


def refused(reason: str) -> Action:
    return Action(note=reason)


@dataclass(frozen=True)
class RunView:
    """A kind with no view is internal: it is shown inside the run that started it, and takes no action."""

    kind: Kind[Any, Any]
    label: str
    _: KW_ONLY
    listed: bool = True  # False folds it into the run that started it
    about: Callable[[Run], str] = lambda run: ""
    # None for a button that does the usual: to go on from the last finished step, or to cancel the run.
    retry: Callable[[Run], Action | None] = lambda run: None
    cancel: Callable[[Run], Action | None] = lambda run: None
    # A view for only some runs of its kind. It overrides those of features that were loaded before it.
    matches: Callable[[Run], bool] = lambda run: True
