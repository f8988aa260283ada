"""Runs model calls on one event loop, where a call can be aborted at any moment, even before its first byte."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack
from functools import cache
from queue import SimpleQueue

from agentd.durable import Context
from agentd.llm.base import Provider, Usage
from agentd.llm.entries import Reply, Request

FIRST_FLUSH, FLUSH_INTERVAL = 0.01, 0.03  # seconds for which pieces are gathered
_starting = threading.Lock()


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="models", daemon=True).start()
    return loop


def stream(
    provider: Provider,
    model: str,
    request: Request,
    usage: Usage,
    ctx: Context | None,
    on_text: Callable[[str], object] | None,
) -> Reply:
    """Blocks until the reply is whole. `on_text` is called in this thread, with a few pieces at a time."""
    pieces: SimpleQueue[str] = SimpleQueue()
    with _starting:
        loop = _event_loop()
    call = asyncio.run_coroutine_threadsafe(provider.stream(model, request, pieces.put, usage), loop)
    call.add_done_callback(lambda _: pieces.put(""))
    with ExitStack() as stack:
        stack.callback(call.cancel)  # if `on_text` raises
        if ctx:
            stack.enter_context(ctx.interruptible(call.cancel))
        reply, interval = None, FIRST_FLUSH
        while not reply:
            text = "" if call.done() else pieces.get()
            if call.done() or wait([call], interval).done:
                reply = call.result()
            interval = FLUSH_INTERVAL
            text += "".join(pieces.get() for _ in range(pieces.qsize()))
            # A final answer is delivered whole afterwards, but text before a tool call is shown only here.
            if on_text and text and (not reply or reply.calls):
                on_text(text)
        return reply
