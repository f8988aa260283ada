"""Imports one version of a file, then describes its functions or runs one."""

from __future__ import annotations

import os
import resource
import sys
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType

from agentd import Body, declared
from agentd.sidecar.guest.context import Context
from agentd.sidecar.guest.pipe import Pipe, outcome

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODULE = "__function__"
NOT_PLAIN = 0x20 | 0x80 | 0x200  # the code flags of generators and coroutines


class Sources:
    """Imports the file and its helpers from the stored text, whatever the workspace holds by now."""

    def __init__(self, file: str, sources: dict[str, str]) -> None:
        self.files = {MODULE if name == file else name.removesuffix(".py"): name for name in sources}
        self.sources = sources

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self.files else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = os.path.abspath(f"functions/{self.files[module.__name__]}")  # noqa: PTH100
        # No file has this name, so a traceback asks `get_source` for its lines.
        name = f"{self.files[module.__name__]} (as stored)"
        exec(compile(self.get_source(module.__name__), name, "exec", dont_inherit=True), vars(module))

    def get_source(self, name: str) -> str:
        return self.sources[self.files[name]]


def main() -> None:
    pipe = Pipe()
    order = pipe.receive()
    resource.setrlimit(resource.RLIMIT_DATA, (order["memory"], order["memory"]))
    if order["packages"]:
        import site

        site.addsitedir(order["packages"])
    sys.meta_path.insert(0, Sources(order["file"], order["sources"]))

    def work() -> object:
        __import__(MODULE)
        own = [(body, options) for body, options in declared if body.__module__ == MODULE]
        if "name" not in order:
            return [_describe(body, options) for body, options in own]
        ctx = Context(pipe, order)
        result = {body.__name__: body for body, _ in own}[order["name"]](ctx)
        ctx.state.save()
        return result

    what = "The function's result" if "name" in order else "An option of @function"
    pipe.send(b'{"op": "end", "arguments": %s}' % outcome(work, what))
    os._exit(0)


def _describe(body: Body, options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(body, FunctionType) and not hasattr(body, "__wrapped__"):
        code = body.__code__
        if code.co_flags & NOT_PLAIN:
            raise TypeError(f"{body.__name__} must be a plain function, with no `async` and no `yield`.")
        if not code.co_argcount or code.co_argcount - len(body.__defaults__ or ()) > 1:
            raise TypeError(f"{body.__name__} must take one argument, ctx. Its input is ctx.input.")
    spans = {name: span.total_seconds() for name, span in options.items() if hasattr(span, "total_seconds")}
    about = (body.__doc__ or "").strip().partition("\n")[0][:200]
    return {"name": body.__name__, "about": about, **options, **spans}
