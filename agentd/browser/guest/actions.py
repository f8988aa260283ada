"""What can be done to an element."""

import base64
from typing import Any

from playwright.async_api import ElementHandle, FilePayload, JSHandle, Page

from agentd.browser.guest.page import Refusal

# Keys go to whichever frame has the focus, and another site's frame can take it. This stays in the element's document.
INSERT = """(element, text) => {
    element.focus();
    if (element.getRootNode().activeElement !== element) return false;
    if (element.select) element.select();
    else getSelection().selectAllChildren(element);
    // As an on-screen keyboard does, for pages that search or check when a key is let go.
    const signal = type => element.dispatchEvent(new KeyboardEvent(type, { key: "Unidentified", bubbles: true }));
    signal("keydown");
    if (element.getRootNode().activeElement !== element) return false;
    const isTaken = document.execCommand(text ? "insertText" : "delete", false, text) || !text;
    signal("keyup");
    return isTaken;
}"""
OPTIONS = "element => [...element.options].map(option => [option.label.replace(/\\s+/g, ' ').trim(), option.value])"
# Playwright's own way takes several more round trips.
CHOOSE = """(element, indexes) => {
    const parts = [element, ...indexes.map(index => element.options[index])];
    if (parts.some(each => each.matches(":disabled"))) return false;
    for (const option of element.options) option.selected = indexes.includes(option.index);
    for (const type of ["input", "change"]) element.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
    return true;
}"""
SCROLL = """(element, direction) => {
    if (element.scrollHeight <= element.clientHeight) return element.scrollIntoView({ block: "center" });
    const far = { top: -1e9, bottom: 1e9, up: -element.clientHeight };
    element.scrollBy({ top: far[direction] ?? element.clientHeight, behavior: "instant" });
}"""
FREE_CENTER = """element => {
    const box = element.getBoundingClientRect(), center = [box.x + box.width / 2, box.y + box.height / 2];
    return window === top && element.contains(element.getRootNode().elementFromPoint(...center)) && center;
}"""
IS_CHECKED = "element => (element.control ?? element).checked ?? element.ariaChecked === 'true'"
DIRECTIONS = ("down", "up", "top", "bottom")
PICKERS = ("date", "time", "datetime-local", "month", "week", "color", "range")


async def fill(element: ElementHandle, role: str, text: str) -> None:
    if role == "select":
        await select(element, text)
    elif role in ("checkbox", "radio", "switch"):
        if await element.evaluate(IS_CHECKED) != (text.lower() not in ("false", "off", "no", "0", "")):
            await element.click()
    elif role in PICKERS:
        await element.fill(text)
    elif not await element.evaluate(INSERT, text):
        raise Refusal("That element takes no text now. It may be disabled, read-only or not a field.")


async def select(element: ElementHandle, text: str) -> None:
    options = await element.evaluate(OPTIONS)

    def index_of(wanted: str) -> int | None:
        # By label before value, since one option's value may be another's label.
        spellings = ((index, option[part]) for part in (0, 1) for index, option in enumerate(options))
        return next((index for index, name in spellings if name.casefold() == wanted.strip().casefold()), None)

    chosen = [index_of(each) for each in ([text] if index_of(text) is not None else text.split("|"))]
    if None in chosen:
        raise Refusal(f"There is no such option. Choose from: {'|'.join(label for label, _ in options)[:4000]}")
    if not await element.evaluate(CHOOSE, chosen):
        raise Refusal("That list or option is disabled.")


async def hover(page: Page, element: ElementHandle) -> None:
    """Playwright's own way takes several frames, so it is kept for what is out of view, covered or in a frame."""
    if center := await element.evaluate(FREE_CENTER):
        await page.mouse.move(*center)
    else:
        await element.hover()


async def scroll(element: JSHandle, direction: str) -> None:
    """The page's scripts can see the argument, so it is never free text."""
    if (direction := direction.lower() or "down") not in DIRECTIONS:
        raise Refusal(f"Give one of these as text: {', '.join(DIRECTIONS)}.")
    await element.evaluate(SCROLL, direction)


async def upload(page: Page, element: ElementHandle, role: str, file: dict[str, Any]) -> None:
    payload = FilePayload(name=file["name"], mimeType=file["type"], buffer=base64.b64decode(file["content"]))
    if role == "file":
        await element.set_input_files(payload)
        return
    async with page.expect_file_chooser() as opening:
        await element.click()
    chooser = await opening.value
    if await chooser.element.owner_frame() != await element.owner_frame():
        raise Refusal("Another frame asked for the file, so it was not given.")
    await chooser.set_files(payload)


async def drag(page: Page, source: ElementHandle, target: ElementHandle) -> None:
    await source.hover()
    await page.mouse.down()
    if box := await target.bounding_box():
        await page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=5)
    await page.mouse.up()
