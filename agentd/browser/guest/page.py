"""One tab: reads it with all of its frames, finds its elements, and waits until it has settled."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import CDPSession, ElementHandle, Error, Frame, JSHandle, Page, Request, Response

READER = Path(__file__).with_name("reader.js").read_text().rstrip().removesuffix(";")
IS_QUIET = "waited => window[Symbol.for('watch')]?.isQuiet(waited) ?? true"
AWAITED_REQUESTS = ("document", "script", "stylesheet", "xhr", "fetch")
SETTLE_TIMEOUT = 3
POLL_INTERVAL = 0.005
FRAME_TIMEOUT = 3
MAX_FRAME_DEPTH = 4


class Refusal(Exception):
    """Nothing was done, for a reason that the model should read."""


class Tab:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.readers: dict[Frame, JSHandle] = {}
        self.frames: dict[str, Frame] = {}  # by reference
        self.inherited: dict[Frame, str] = {}  # the parent's address, for a frame that has none of its own
        self.pending: dict[Request, float] = {}
        self.requests = 0  # how many have been waited for
        self.used: set[Frame] = set()  # by the present action
        self.hosts: set[str] = set()  # that the present document has loaded from
        self.status = 200
        self.expects_more = False  # a tab or a download has begun, which Playwright reports a moment later
        self.devtools: CDPSession | None = None
        page.on("request", self._began)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._ended)
        page.on("response", self._answered)

    def _is_main(self, request: Request) -> bool:
        return request.is_navigation_request() and request.frame == self.page.main_frame

    def _began(self, request: Request) -> None:
        if self._is_main(request):
            self.hosts.clear()
        self.hosts.add("://".join(urlsplit(request.url)[:2]))
        if request.resource_type in AWAITED_REQUESTS:
            self.pending[request] = time.monotonic()
            self.requests += 1

    def _ended(self, request: Request) -> None:
        self.pending.pop(request, None)

    def _answered(self, response: Response) -> None:
        if self._is_main(response.request):
            self.status = response.status
            self.expects_more |= response.headers.get("content-disposition", "").startswith("attachment")

    async def settle(self) -> None:
        began = time.monotonic()
        while (waited := time.monotonic() - began) < SETTLE_TIMEOUT and not self.page.is_closed():
            if self._is_loading():
                await asyncio.sleep(POLL_INTERVAL)
                continue
            requests = self.requests
            frames = {self.page.main_frame, *(frame for frame in self.used if not frame.is_detached())}
            try:
                answers = await asyncio.gather(*(frame.evaluate(IS_QUIET, waited * 1000) for frame in frames))
            except Error:  # it is between two documents
                await asyncio.sleep(POLL_INTERVAL)
                continue
            if all(answers) and self.requests == requests:
                break
        self.used.clear()

    def _is_loading(self) -> bool:
        """An old request is a long poll, which may never end."""
        return any(time.monotonic() - began < SETTLE_TIMEOUT for began in self.pending.values())

    async def read(self, next_ref: int) -> dict[str, Any]:
        view: dict[str, Any] = {"elements": {}, "next_ref": next_ref}
        self.frames, self.inherited = {}, {}
        self.readers = {frame: reader for frame, reader in self.readers.items() if not frame.is_detached()}
        if not self.devtools:
            self.devtools = await self.page.context.new_cdp_session(self.page)
            self.devtools.on("Page.windowOpen", lambda _: setattr(self, "expects_more", True))
            await self.devtools.send("Page.enable")
        view["lines"], history = await asyncio.gather(
            self._read_frame(self.page.main_frame, view, 0), self.devtools.send("Page.getNavigationHistory")
        )
        earlier = history["entries"][: history["currentIndex"]]
        return view | {
            "url": self.page.url,
            "status": self.status,
            "hosts": sorted(self.hosts),
            "has_history": any(entry["url"] != "about:blank" for entry in earlier),
        }

    async def _read_frame(self, frame: Frame, view: dict[str, Any], depth: int) -> list[str]:
        script = "(reader, next) => reader.read(next)"
        try:
            found = await self.readers[frame].evaluate(script, view["next_ref"])
        except (KeyError, Error):  # the frame has a new document
            self.readers[frame] = await frame.evaluate_handle(READER)
            found = await self.readers[frame].evaluate(script, view["next_ref"])
        view.setdefault("title", found["title"])  # the main frame is read first
        view["next_ref"] = max(view["next_ref"], int(found["next"]))
        for ref, facts in found["facts"].items():
            # A page's scripts can falsify what the reader says, but not the frame's address or another frame's element.
            if self.frames.setdefault(ref, frame) == frame:
                view["elements"][ref] = facts | {"url": self._address(frame)}
        lines: list[str] = []
        for line in found["lines"]:
            if isinstance(line, str):
                lines.append(line)
            elif depth < MAX_FRAME_DEPTH:
                with suppress(Error, TimeoutError):
                    lines += await asyncio.wait_for(self._read_child(frame, line, view, depth + 1), FRAME_TIMEOUT)
        return lines

    async def _read_child(self, parent: Frame, index: int, view: dict[str, Any], depth: int) -> list[str]:
        handle = await self.readers[parent].evaluate_handle("(reader, index) => reader.frames[index]", index)
        element = handle.as_element()
        if not (element and (frame := await element.content_frame())):
            return []
        # Another site's frame can go to about:blank and stay that site's, so the parent must be able to look inside.
        if await element.evaluate("frame => frame.contentDocument?.URL.startsWith('about:')"):
            self.inherited[frame] = self._address(parent)
        lines = await self._read_frame(frame, view, depth)
        return [f"frame {urlsplit(self._address(frame)).netloc}:", *lines, "end of frame"] if lines else []

    def _address(self, frame: Frame) -> str:
        return frame.url if frame.url.startswith("http") else self.inherited.get(frame, frame.url)

    async def find(self, ref: str, url: str) -> ElementHandle:
        """`url` is the address that the daemon judged the action by."""
        frame = self.frames.get(ref)
        if frame and urlsplit(self._address(frame))[:2] == urlsplit(url)[:2]:
            with suppress(Error):
                handle = await self.readers[frame].evaluate_handle("(reader, ref) => reader.find(ref)", ref)
                element = handle.as_element()
                if element and (len(self.page.frames) == 1 or await element.owner_frame() == frame):
                    self.used.add(frame)
                    return element
        raise Refusal(f"ref {ref} is stale: that element is gone or has changed. Use a current one.")
