"""`ctx`, as a function sees it.

Results on record are replayed from the order, without a word to the sidecar. A run that has to wait gets no reply:
its process is ended, so there is no exception for a handler to swallow.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, MutableMapping

from agentd.sidecar.guest.pipe import Pipe, encode, outcome
from agentd.sidecar.guest.response import Response

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import datetime, timedelta
    from typing import Any


class Context:
    def __init__(self, pipe: Pipe, order: dict[str, Any]) -> None:
        self.input = order["input"]
        self.state = State(self)
        self._pipe = pipe
        self._order = order
        self._counts: dict[str, int] = {}
        self._taken: dict[str, list[int]] = {}
        self._busy: list[str] = []

    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, retries: int = 0, **kwargs: Any) -> Any:
        """Run `fn` once and keep its result. `retries` declares it safe to repeat, after an error or a crash."""
        if not callable(fn):
            raise TypeError(f"Step {name!r} needs a function, not its result: write ctx.step(name, fn, *args).")
        return self._ask("step", name, lambda: fn(*args, **kwargs), retries=retries)

    def now(self) -> datetime:
        from datetime import datetime
        from zoneinfo import ZoneInfo

        return datetime.fromtimestamp(self._ask("now"), ZoneInfo(self._order["zone"]))

    def sleep(
        self, seconds: float | str | timedelta = 0, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        more = 60 * (minutes + 60 * (hours + 24 * days))
        self._ask("sleep", seconds=_seconds(seconds) + more if more else _seconds(seconds))

    def sleep_until(self, when: datetime | str | float) -> None:
        self._ask("sleep_until", when=_epoch(when))

    def wait_for(self, event: str, match: Any = None, timeout: float | str | timedelta | None = None) -> Any:
        """The data of the oldest such event since the run began that it has not taken yet, or None at the timeout.

        `match` is a dict of fields that the data must have, or a test of the data.
        """
        test, fields = ((lambda data: bool(match(data))), None) if callable(match) else (None, match)
        taken = self._taken.setdefault(event, [])
        arguments = {"fields": fields, "tested": bool(test), "timeout": _seconds(timeout), "taken": taken[-2000:]}
        if not (found := self._ask("wait_for", event, test, event=event, **arguments)):
            return None
        number, data = found
        taken.append(number)
        return data

    def emit(self, event: str, data: Any = None, at: datetime | str | float | None = None) -> None:
        self._ask("emit", event, event=event, data=data, at=None if at is None else _epoch(at))

    def invoke(self, name: str, input: Any = None) -> Any:
        return self._ask("invoke", name, name=name, input=input)

    def notify(self, text: str | None) -> None:
        self._ask("notify", text="" if text is None else str(text))

    def wake(self, text: str) -> None:
        self._ask("wake", text=str(text))

    def llm(self, prompt: str, schema: dict[str, Any] | None = None, *, small: bool = True) -> Any:
        """Text, or with a JSON Schema the data that fits it."""
        return self._ask("llm", prompt=prompt, schema=schema, small=small)

    def fetch(self, url: str, headers: dict[str, str] | None = None) -> Response:
        """A GET that the daemon makes, once."""
        return Response(**self._ask("fetch", url, url=url, headers=headers or {}))

    def mcp(self, server: str, tool: str, arguments: dict[str, Any] | None = None) -> Any:
        """`{"text", "structured", "error"}`, from a tool that the owner granted to this function."""
        return self._ask("mcp", f"{server} {tool}", server=server, tool=tool, arguments=arguments or {})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """A call that another feature offers to functions. It takes keyword arguments."""
        if name.startswith("_") or name not in self._order["calls"]:
            raise AttributeError(f"'Context' object has no attribute {name!r}", name=name, obj=self)
        return lambda **arguments: self._ask(name, **arguments)

    def secret(self, name: str) -> str:
        if name not in self._order["secrets"]:
            fix = f"agentd secrets grant {name} function:{self._order['name']}"
            raise PermissionError(
                f"The secret {name} is not granted to this function. To send it, write {{secret:{name}}} in the address"
                f" or a header of ctx.fetch, and have the owner send `/bind {name} HOST`. Only code that needs the"
                f" value itself, of a secret bound to no host, needs `{fix}` in a terminal."
            )
        return str(self._order["secrets"][name])

    def _ask(self, op: str, label: str = "", call: Callable[..., Any] | None = None, /, **arguments: Any) -> Any:
        title = f"{op} {label}".strip()[:200]
        self._busy.append(title)
        try:
            if len(self._busy) > 1:
                raise RuntimeError(
                    f"`{title}` was called inside `{self._busy[0]}`. Steps cannot be nested or run in threads:"
                    " return a value from the step, and use ctx after it."
                )
            key = self._key(title)
            if key in self._order["journal"]:
                return self._order["journal"][key]
            self._pipe.send(encode({"op": op, "key": key, "arguments": arguments}, f"What was given to `{title}`"))
            while "call" in (reply := self._pipe.receive()):
                assert call
                self._pipe.send(outcome(lambda: call(*reply["call"]), f"The result of `{title}`"))
        finally:
            self._busy.pop()
        if "error" in reply:
            from agentd.sidecar.guest.errors import revive

            raise revive(reply["error"])
        return reply["value"]

    def _key(self, title: str) -> str:
        """Its name on record: the same on every replay, and different for every occurrence."""
        key = title
        while key in self._counts:
            self._counts[title] += 1
            key = f"{title} #{self._counts[title]}"
        self._counts[key] = 1
        return key


class State(MutableMapping[str, "Any"]):
    """A list or dict that is changed in place is saved at the next read of its key, or when the function returns."""

    def __init__(self, ctx: Context) -> None:
        self._ask = ctx._ask
        self._lent: dict[str, tuple[Any, bytes]] = {}

    def __getitem__(self, key: str) -> Any:
        self._save(key)
        if not (found := self._ask("recall", key, key=_text(key))):
            raise KeyError(key)
        return self._lend(key, found[0])

    def __setitem__(self, key: str, value: Any) -> None:
        self._ask("keep", key, key=_text(key), value=value)
        self._lend(key, value)

    def __delitem__(self, key: str) -> None:
        self._lent.pop(key, None)
        if not self._ask("forget", key, key=_text(key)):
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        yield from self._ask("keys")

    def __len__(self) -> int:
        return len(self._ask("keys"))

    def save(self) -> None:
        for key in list(self._lent):
            self._save(key)

    def _lend(self, key: str, value: Any) -> Any:
        self._lent[key] = value, encode(value, f"ctx.state[{key!r}]")
        return value

    def _save(self, key: str) -> None:
        if key in self._lent:
            value, before = self._lent[key]
            if encode(value, f"ctx.state[{key!r}]") != before:
                self[key] = value


def _text(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"A key of ctx.state must be text, not {json.dumps(key, default=repr)}.")
    return key


def _seconds(span: Any) -> Any:
    return span.total_seconds() if hasattr(span, "total_seconds") else span


def _epoch(when: datetime | str | float) -> float:
    """A time with no zone is in the function's, which is this process's."""
    from datetime import datetime

    when = datetime.fromisoformat(when) if isinstance(when, str) else when
    return when.timestamp() if isinstance(when, datetime) else when
