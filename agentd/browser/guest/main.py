"""`python -m agentd.browser.guest.main CHROMIUM`: answers each line of JSON on standard input with one line."""

import asyncio
import base64
import json
import os
import re
import sys
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import Browser, BrowserContext, Dialog, Download, Error, Page, async_playwright

from agentd.browser.guest import actions
from agentd.browser.guest.page import Refusal, Tab

ACTION_TIMEOUT = 3
LOAD_TIMEOUT = 20
WAIT_TIMEOUT = 15
MAX_DOWNLOAD_BYTES = 50_000_000
MAX_TABS = 8
OFF = "AutofillServerCommunication,OptimizationHints,MediaRouter,Translate,HttpsUpgrades,PaintHolding,RenderDocument"
FLAGS = [
    # Only pages are given the real proxy, so what Chromium would send by itself goes nowhere.
    "--proxy-server=http://127.0.0.1:9",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-pings",
    f"--disable-features={OFF}",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-gpu",
    "--js-flags=--max-old-space-size=1024",
]
Message = dict[str, Any]


class Driver:
    context: BrowserContext | None = None

    def __init__(self, browser: Browser) -> None:
        self.browser = browser
        self.tabs: list[Tab] = []  # the one in use is last
        self.notes: list[str] = []
        self.downloads: list[Download] = []
        self.dialog: Dialog | None = None
        self.dialog_opened = asyncio.Event()

    @property
    def tab(self) -> Tab:
        self.tabs = [tab for tab in self.tabs if not tab.page.is_closed()]
        if not self.tabs:
            raise Refusal("No page is open. Open one.")
        return self.tabs[-1]

    async def answer(self, order: Message) -> Message:
        reply: Message = {}
        for work in (self._act, self._observe):
            try:
                await self._until_dialog(work(order, reply))
            except (Refusal, Error) as error:
                reply.setdefault("error", explain(error))
            if self.dialog:
                reply["dialog"] = f"{self.dialog.type}: {self.dialog.message[:2000]}"
                break
        reply["notes"], self.notes = self.notes[:10], []
        return reply

    async def _until_dialog(self, work: Coroutine[Any, Any, None]) -> None:
        """A dialog stops the page, and with it whatever waits for the page."""
        task, opened = asyncio.create_task(work), asyncio.create_task(self.dialog_opened.wait())
        await asyncio.wait([task, opened], return_when=asyncio.FIRST_COMPLETED)
        opened.cancel()
        self.dialog_opened.clear()
        if task.done():
            task.result()
        task.cancel()

    async def _on_dialog(self, dialog: Dialog) -> None:
        if dialog.type in ("confirm", "prompt") and dialog.page == self.tab.page:
            self.dialog = dialog
            self.dialog_opened.set()
        else:
            self.notes.append(f"{dialog.type}: {dialog.message[:2000]}")
            await (dialog.accept() if dialog.type == "beforeunload" else dialog.dismiss())

    async def _on_page(self, page: Page) -> None:
        self.tabs.append(Tab(page))
        page.on("download", lambda download: self.downloads.append(download))
        if len(page.context.pages) > MAX_TABS:
            await page.close()

    async def _start(self, profile: Any) -> None:
        if self.context:
            await self.context.close()
        self.dialog = None
        self.context = await self.browser.new_context(
            storage_state=profile or None,
            proxy={"server": os.environ["http_proxy"], "bypass": "<-loopback>"},
            viewport={"width": 1280, "height": 800},
        )
        self.context.set_default_timeout(ACTION_TIMEOUT * 1000)
        self.context.set_default_navigation_timeout(LOAD_TIMEOUT * 1000)
        self.context.on("page", self._on_page)
        self.context.on("dialog", self._on_dialog)
        await self.context.add_init_script(path=Path(__file__).with_name("watch.js"))

    async def _act(self, order: Message, reply: Message) -> None:
        action, text = order["action"], order.get("text") or ""
        for tab in self.tabs:
            tab.expects_more = False
        if "profile" in order:
            await self._start(order["profile"])
        if action in ("accept", "dismiss") or (self.dialog and action == "open"):
            if not (dialog := self.dialog):
                raise Refusal("No dialog is open.")
            self.dialog = None
            await (dialog.accept(text or dialog.default_value) if action == "accept" else dialog.dismiss())
        elif self.dialog:
            raise Refusal("A dialog is open. Accept or dismiss it first.")
        if action == "open":
            await self._open(order["url"])
        elif order.get("targets"):
            await self._act_on_elements(action, order)
        elif action == "press":
            await self.tab.page.keyboard.press(text)
        elif action == "scroll":
            await actions.scroll(await self.tab.page.evaluate_handle("document.scrollingElement"), text)
        elif action == "back":
            await self.tab.page.go_back(wait_until="commit")
        elif action == "tab":
            await self._switch(text)
        elif action == "close":
            await self.tab.page.close()
        elif action == "wait":
            await self._wait(text)
        elif action == "screenshot":
            picture = await self.tab.page.screenshot(type="jpeg", quality=70, timeout=LOAD_TIMEOUT * 1000)
            reply["picture"] = base64.b64encode(picture).decode()

    async def _open(self, url: str) -> None:
        assert self.context
        page = self.tab.page if self.context.pages else await self.context.new_page()
        try:
            await page.goto(url, wait_until="domcontentloaded")
        except Error as error:
            if "Download is starting" not in error.message:
                raise

    async def _act_on_elements(self, action: str, order: Message) -> None:
        tab, targets = self.tab, order["targets"]
        # All of them, or nothing is done.
        found = await asyncio.gather(*(tab.find(target["ref"], target["url"]) for target in targets))
        element, text = found[0], order.get("text") or ""
        if action in ("type", "select"):
            for element, target in zip(found, targets, strict=True):
                await actions.fill(element, target["role"], target["text"])
            if order.get("submit"):
                await element.press("Enter", timeout=LOAD_TIMEOUT * 1000)
            elif len(found) > 1:
                await element.evaluate("element => element.blur()")  # so that the page checks the last field too
        elif action == "click":
            await element.click(trial=True)  # fails soon if it is covered; the click then waits for a slow server
            await (await tab.find(targets[0]["ref"], targets[0]["url"])).click(timeout=LOAD_TIMEOUT * 1000)
        elif action == "hover":
            await actions.hover(tab.page, element)
        elif action == "press":
            await element.press(text, timeout=LOAD_TIMEOUT * 1000)
        elif action == "scroll":
            await actions.scroll(element, text)
        elif action == "drag":
            await actions.drag(tab.page, element, found[1])
        elif action == "upload":
            await actions.upload(tab.page, element, targets[0]["role"], order["file"])

    async def _switch(self, number: str) -> None:
        pages = {str(index): page for index, page in enumerate(self.tab.page.context.pages, 1)}
        if number not in pages:
            raise Refusal(f"Give the number of a tab as text: {', '.join(pages)}.")
        self.tabs.sort(key=lambda tab: tab.page == pages[number])
        await pages[number].bring_to_front()

    async def _wait(self, text: str) -> None:
        deadline = time.monotonic() + (WAIT_TIMEOUT if text else 2)
        while time.monotonic() < deadline:
            with suppress(Error):
                if text and await self.tab.page.get_by_text(text).filter(visible=True).count():
                    return
            await asyncio.sleep(0.1)
        if text:
            raise Refusal(f"The text did not appear in {WAIT_TIMEOUT} seconds.")

    async def _observe(self, order: Message, reply: Message) -> None:
        await (tab := self.tab).settle()
        deadline = time.monotonic() + ACTION_TIMEOUT
        while tab.expects_more and self.tab is tab and not self.downloads and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        if self.tab is not tab:  # the action opened or closed a tab
            await (tab := self.tab).settle()
        while self.downloads:
            await self._collect(self.downloads.pop(0), reply.setdefault("downloads", []))
        try:
            view = await tab.read(order["next_ref"])
        except Error:  # it moved on while it was read
            await self.tab.settle()
            view = await (tab := self.tab).read(order["next_ref"])
        pages = tab.page.context.pages
        view["tabs"] = [
            f"{'*' * (page == tab.page)}{urlsplit(page.url).netloc}{urlsplit(page.url).path}" for page in pages
        ]
        reply["view"] = view
        if order.get("keep"):
            reply["profile"] = await tab.page.context.storage_state(indexed_db=True)

    async def _collect(self, download: Download, files: list[Message]) -> None:
        try:
            path = await asyncio.wait_for(download.path(), LOAD_TIMEOUT)
        except TimeoutError:
            await download.cancel()
            raise Refusal(f"The download did not end in {LOAD_TIMEOUT} seconds, and was stopped.") from None
        content = path.read_bytes() if path.stat().st_size <= MAX_DOWNLOAD_BYTES else None
        await download.delete()
        if content is None:
            raise Refusal(f"The download is larger than {MAX_DOWNLOAD_BYTES // 10**6} MB, and was not kept.")
        files.append({"name": download.suggested_filename, "content": base64.b64encode(content).decode()})


def explain(error: Exception) -> str:
    text = str(error)
    if "intercepts pointer events" in text:
        return "Something covers that element, such as a dialog or a banner. Close that first."
    if state := re.search(r"element is not (visible|enabled|editable|stable)", text):
        return f"That element is not {state[1]}."
    return re.sub(r"^\w+\.\w+: (Error: )?", "", text.partition("\n")[0])


async def serve(program: str) -> None:
    async with async_playwright() as playwright:
        driver = Driver(await playwright.chromium.launch(executable_path=program, args=FLAGS))
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await driver.answer(json.loads(line))), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
