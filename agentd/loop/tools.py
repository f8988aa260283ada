"""What a tool is."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from agentd.durable import Context
from agentd.errors import UserError
from agentd.llm.entries import Call, Media, ToolSpec
from agentd.loop.scope import Scope
from agentd.safety.access import Permission

A = TypeVar("A", bound="Arguments")
# `parse` checks these. llama.cpp refuses a whole request over one pattern that it cannot make a grammar of.
UNSENT_KEYWORDS = ("title", "additionalProperties", "pattern", "maxLength", "minLength", "minItems", "minimum")


class Arguments(BaseModel, extra="forbid", frozen=True):
    """A subclass's docstring is the tool's description. A job with a true `background` returns a handle at once."""


@dataclass(frozen=True)
class ToolContext:
    """One call of a tool."""

    ctx: Context
    scope: Scope
    id: str  # the same on every replay, and different for every call
    approved: Sequence[Permission] = ()  # what the owner was asked about and allowed


@dataclass(frozen=True)
class Output:
    text: str
    error: bool = False
    # True marks it for the model as a stranger's text, and False vouches for it. None leaves it to `Tool.trusted`.
    outside: bool | None = None
    exposed: bool = False  # it is untrusted whatever the tool, but not marked
    media: tuple[Media, ...] = ()
    path: Path | None = None  # of the full text, if this is less
    final: Any = None  # anything but None ends the work, with this as its answer

    @classmethod
    def parse(cls, stored: Any) -> "Output":
        """From the JSON that a step stored."""
        return _OUTPUT.validate_python(stored)


_OUTPUT = TypeAdapter(Output)


@dataclass(frozen=True)
class Tool(Generic[A]):
    """`run` may raise: the model sees the error. The `mode` says what a repeat after a crash does.

    read    runs again, and side by side with its neighbours
    keyed   runs again, and changes things only through `context.ctx.tx` or under `context.id`
    effect  never runs again: the model learns that the outcome is unknown
    job     is a run of its own that opens its own steps, may wait, and outlives a superseded turn

    A tool with a `target` takes part in the clean view (`agentd.loop.clean`). When an untrusted call needs a
    permission, or `wants_trust`, a trusted call with the same target runs in its place, if the model makes one.
    """

    name: str
    arguments: type[A]
    run: Callable[[ToolContext, A], str | Output]
    mode: Literal["read", "keyed", "effect", "job"]
    permissions: Callable[[Scope, A], Sequence[Permission]] = lambda scope, arguments: ()
    offered: Callable[[Scope], bool] = lambda scope: True  # must not change from one turn to the next
    parallel: bool = False  # a job that may run side by side with its neighbours
    trusted: bool = False  # its results and errors hold only fixed templates, standing files and its own arguments
    target: Callable[[A], str] | None = None  # what a call is about, such as a file or a host; "" if any will do
    wants_trust: Callable[[Scope, A], bool] = lambda scope, arguments: False  # even if it needs no permission
    guide: Callable[[A], str] = lambda arguments: ""  # fixed text that the clean view needs to write such a call
    speaks: bool = False  # it sends a message to the chat, so the turn may end with no words
    hides_arguments: bool = False  # from the line that shows a chat what is running
    max_result_length: int | None = None  # for a result that is useless with its middle cut out

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self.arguments.model_json_schema()
        description = " ".join(inspect.cleandoc(schema.pop("description")).split())
        return ToolSpec(name=self.name, description=description, parameters=_plain(schema))

    def parse(self, call: Call) -> A:
        if isinstance(call.arguments, str):
            raise UserError("The arguments are not a JSON object.")
        try:
            return self.arguments.model_validate(call.arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise UserError(f"Wrong arguments. {'; '.join(faults)}.") from None


class Toolbox:
    def __init__(self, tools: Iterable[Tool[Any]]) -> None:
        self.tools = {tool.name: tool for tool in tools}

    def offered(self, scope: Scope) -> Iterator[Tool[Any]]:
        return (tool for tool in self.tools.values() if self._is_offered(tool, scope))

    def specs(self, scope: Scope) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.offered(scope))

    def find(self, scope: Scope, name: str) -> Tool[Any] | None:
        tool = self.tools.get(name)
        return tool if tool and self._is_offered(tool, scope) else None

    def _is_offered(self, tool: Tool[Any], scope: Scope) -> bool:
        if scope.sender == "guest":
            return False
        return tool.offered(scope) if scope.tools is None else tool.name in scope.tools


def _plain(schema: Any, has_names: bool = False) -> Any:
    """Without the titles and null alternatives that pydantic adds: they cost tokens on every call."""
    if isinstance(schema, list):
        return [_plain(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if has_names:
        return {name: _plain(field) for name, field in schema.items()}
    alternatives = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if len(alternatives) == 1:
        schema = alternatives[0] | {key: value for key, value in schema.items() if key != "anyOf"}
    return {
        key: _plain(value, has_names=key in ("properties", "$defs"))
        for key, value in schema.items()
        if key not in UNSENT_KEYWORDS and (key != "default" or value)
    }
