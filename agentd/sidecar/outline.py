"""What a file of functions declares, read from its text without running it.

This decides what the owner is asked, and enforces nothing. The deployer refuses a file that declares anything else once
it is imported, and a free function that hides a way out finds it closed at run time.
"""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pydantic import ValidationError

from agentd.durable.events import MAIL_RECEIVED
from agentd.errors import UserError
from agentd.safety.secrets import PLACEHOLDER
from agentd.sidecar import packages
from agentd.sidecar.models import Function, explain_invalid
from agentd.sidecar.versions import Version

MAX_FREE_READS = 5
MIN_FREE_INTERVAL = 300  # seconds
MAX_CONSTANT_LENGTH = 10_000
CLOSED_CALLS = {"secret", "mcp", "render", "invoke", "emit", "wake", "wait_for"}
NETWORK_MODULES = {"urllib.request", "http.client", "socket", "smtplib", "imaplib", "ftplib", "subprocess"}


@dataclass(frozen=True)
class Outline:
    functions: tuple[Function, ...]
    why_not_free: str | None  # completes "because …"

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(url for function in self.functions for url in function.reads))

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(host for function in self.functions for host in function.hosts))

    @property
    def names(self) -> list[str]:
        return [function.name for function in self.functions]


def outline(version: Version) -> Outline:
    try:
        tree = ast.parse(version.sources[version.file])
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"functions/{version.file} is not valid Python: {error}.") from None
    constants: dict[str, Any] = {}
    functions, is_computed = [], False
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                with suppress(ValueError):
                    constants[name] = _value(value, constants)
            case ast.FunctionDef() if (keywords := _keywords(node)) is not None:
                options = _options(keywords, constants)
                is_computed |= len(options) < len(keywords)
                about = (ast.get_docstring(node) or "").partition("\n")[0][:200]
                functions.append(_function(version, node.name, {**options, "about": about}))
    why = "an option of @function is computed" if is_computed else _way_out(version, tree, functions)
    return Outline(tuple(functions), why or _too_lively(functions))


def _keywords(node: ast.FunctionDef) -> list[ast.keyword] | None:
    """The options of its @function, if it has one."""
    for decorator in node.decorator_list:
        called, keywords = (decorator.func, decorator.keywords) if isinstance(decorator, ast.Call) else (decorator, [])
        if ast.unparse(called) in ("function", "agentd.function"):
            return keywords
    return None


def _options(keywords: list[ast.keyword], constants: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are written out."""
    options = {}
    for keyword in keywords:
        try:
            if keyword.arg:
                options[keyword.arg] = _value(keyword.value, constants)
        except ValueError:
            if keyword.arg in ("reads", "hosts"):
                raise UserError(f"Write `{keyword.arg}` out as a list of strings, or of constants.") from None
    return options


def _value(node: ast.expr, constants: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in constants:
            return constants[name]
        case ast.List(items) | ast.Tuple(items):
            return [_value(item, constants) for item in items]
        case ast.FormattedValue(inner, -1, None):
            return _value(inner, constants)
        case ast.JoinedStr(parts):
            values = [_value(part, constants) for part in parts]
            if all(isinstance(value, str | int | float) for value in values):
                text = "".join(map(str, values))
                if len(text) <= MAX_CONSTANT_LENGTH:
                    return text
    raise ValueError("not a constant")


def _function(version: Version, name: str, options: dict[str, Any]) -> Function:
    try:
        return Function.model_validate({**options, "name": name, "file": version.file, "version": version.id})
    except ValidationError as errors:
        raise UserError(explain_invalid(errors, name)) from None


def _way_out(version: Version, tree: ast.Module, functions: list[Function]) -> str | None:
    if not functions:
        return "it has no @function"
    if len(version.sources) > 1 or packages.requirements(version):
        return "it uses helpers or packages"
    if any(function.hosts for function in functions):
        return "it has `hosts`"
    if PLACEHOLDER.search(version.sources[version.file]):
        return "it uses a secret"
    reads = sum(len(function.reads) for function in functions)
    if reads > MAX_FREE_READS:
        return f"it reads more than {MAX_FREE_READS} addresses"
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("ctx"), name) if name in CLOSED_CALLS:
                return f"it uses ctx.{name}"
            case ast.Call(ast.Attribute(ast.Name("ctx"), "fetch"), args, named) if not reads or len(args + named) > 1:
                return "it fetches with headers, or without `reads`"
            case ast.Import() | ast.ImportFrom() if modules := NETWORK_MODULES & _imported(node):
                return f"it imports {min(modules)}"
    return None


def _imported(node: ast.Import | ast.ImportFrom) -> set[str]:
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names}
    return {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}


def _too_lively(functions: list[Function]) -> str | None:
    """The times of a free function's fetches must not depend on what it does or learns."""
    for function in functions:
        # With no address to read, the time of a run tells nobody anything.
        only_hears_mail = set(function.on) == {MAIL_RECEIVED} and not function.reads
        if (function.on and not only_hears_mail) or function.webhook or function.overlap or function.timeout:
            return "it has `on`, `webhook`, `overlap` or `timeout`"
        tables = function.timetables("UTC").values()
        slots = sorted(slot.timestamp() for table in tables for slot in table.upcoming(0, 50))
        if any(later - earlier < MIN_FREE_INTERVAL for earlier, later in pairwise(slots)):
            return f"it runs more often than every {MIN_FREE_INTERVAL // 60} minutes"
    return None
