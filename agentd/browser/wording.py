"""A page as the model reads it: whole, a part at a time, searched, or as what changed."""

import re
from difflib import SequenceMatcher

from agentd.browser.models import View
from agentd.errors import UserError

PAGE_LENGTH = 8000  # characters
MAX_REMOVED_LINES = 5
MAX_COMPARED_LINES = 5000
REF = re.compile(r" \[ref=(\w+)\]$")


def heading(view: View) -> list[str]:
    lines = [f"{view.title[:200]} {view.url[:500]}".strip()]
    if view.status >= 400:
        lines.append(f"Status {view.status}")
    if len(view.tabs) > 1:
        lines.append("Tabs: " + ", ".join(f"{number} {tab[:80]}" for number, tab in enumerate(view.tabs, 1)))
    return lines


def whole(view: View, page: int = 1) -> str:
    return "\n".join([*heading(view), _part(view.lines or ["(The page is empty.)"], page)])


def search(view: View, text: str, page: int = 1) -> str:
    """The matching lines with their neighbours. Matching links show their addresses."""
    hits = {index for index, line in enumerate(view.lines) if text.casefold() in line.casefold()}
    shown = sorted({near for index in hits for near in range(max(0, index - 1), min(index + 3, len(view.lines)))})
    lines: list[str] = []
    for position, index in enumerate(shown):
        if position and shown[position - 1] != index - 1:
            lines.append("…")
        ref = REF.search(line := view.lines[index])
        element = view.elements.get(ref[1]) if ref and index in hits else None
        lines.append(f"{line} {element.href[:500]}" if element and element.href else line)
    return _part(lines, page) if lines else "Nothing on the page matches."


def changes(before: View, after: View) -> str:
    if not before.url or max(len(before.lines), len(after.lines)) > MAX_COMPARED_LINES:
        return whole(after)
    added: list[str] = []
    removed: list[str] = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, before.lines, after.lines).get_opcodes():
        if kind != "equal":
            removed += before.lines[start:end]
            added += after.lines[new_start:new_end]
    # An element that is still there shows only its new state.
    gone = [REF.sub("", line) for line in removed if not ((ref := REF.search(line)) and ref[1] in after.elements)]
    is_new_document = before.elements.keys().isdisjoint(after.elements) and (after.elements or before.url != after.url)
    if is_new_document or len(added) > max(len(after.lines) * 0.7, 3) or len(gone) > len(after.lines):
        return whole(after)
    lines = heading(after) if heading(after) != heading(before) else []
    lines += [f"- {line[:80]}" for line in gone[:MAX_REMOVED_LINES]]
    if len(gone) > MAX_REMOVED_LINES:
        lines.append(f"- and {len(gone) - MAX_REMOVED_LINES} more lines")
    if len(text := "\n".join([*lines, *(f"+ {line}" for line in added)])) > PAGE_LENGTH:
        return f"{text[:PAGE_LENGTH].rpartition(chr(10))[0]}\n[More changed. Look to see it all.]".lstrip()
    return text or "Nothing changed."


def plain(view: View) -> str:
    return "\n".join(REF.sub("", line) for line in view.lines)


def _part(lines: list[str], number: int) -> str:
    parts, length = [list[str]()], 0
    for piece in (line[start : start + PAGE_LENGTH] for line in lines for start in range(0, len(line), PAGE_LENGTH)):
        if length and length + len(piece) > PAGE_LENGTH:
            parts.append([])
            length = 0
        parts[-1].append(piece)
        length += len(piece) + 1
    if number > len(parts):
        raise UserError(f"The last page is {len(parts)}.")
    more = [f"[Page {number} of {len(parts)}. Look with page=N, or with text to search.]"] if len(parts) > 1 else []
    return "\n".join([*parts[number - 1], *more])
