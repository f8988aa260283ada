"""read, write and edit."""

import difflib
import io
import os
import re
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from pydantic import Field

from agentd.errors import UserError
from agentd.loop.feature import Features, FileChange
from agentd.loop.outputs import DOCUMENT_STARTS, PDF, PICTURE_SUFFIXES, Outputs
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety import converters
from agentd.safety.access import Permission
from agentd.safety.autorun_guard import AutorunGuard
from agentd.safety.boundary import Boundary, is_protected
from agentd.safety.convert import convert
from agentd.safety.policy import Policy
from agentd.storage.home import PACKAGE
from agentd.storage.locks import edit_lock
from agentd.storage.text import HEAD_BYTES, NOT_TEXT, decode

PAGE_LENGTH = 24_000  # characters


class Read(Arguments):
    """Read text, a PDF or an office document, look at a picture, or list a folder."""

    path: str
    offset: int = Field(1, description="The first line")
    limit: int | None = Field(None, description="The most lines")
    page: int | None = Field(None, description="Start at this PDF page")
    look: bool = Field(False, description="See it too")


class Write(Arguments):
    """Create or replace a file, and any missing folders."""

    path: str
    content: str


class Edit(Arguments):
    """Replace the exact text `old` in a file. It must occur once, unless `all` is set."""

    path: str
    old: str
    new: str
    all: bool = False


@dataclass(frozen=True)
class FileTools:
    policy: Policy
    outputs: Outputs
    features: Features

    def tools(self) -> list[Tool[Any]]:
        return [
            Tool("read", Read, self.read, "read"),
            Tool(
                "write",
                Write,
                self.save,
                "effect",
                self.permissions,
                trusted=True,
                target=self.target,
                guide=self.guide,
            ),
            Tool("edit", Edit, self.save, "effect", self.permissions, trusted=True, target=self.target),
        ]

    def target(self, arguments: Write | Edit) -> str:
        """The clean view has not seen an existing function's file, so its own text for one would be a guess."""
        path = os.path.normpath(self.policy.home.workspace / arguments.path)
        if isinstance(arguments, Write) and os.path.lexists(path) and self._is_function(Path(path).resolve()):
            return f"{path}\n{arguments.content}"
        return path

    def guide(self, arguments: Write) -> str:
        """The bundled skill, and never the workspace's own, so that it is the same whatever was read."""
        path = Path(os.path.normpath(self.policy.home.workspace / arguments.path))
        if not path.is_relative_to(self.policy.home.workspace / "functions"):
            return ""
        return (PACKAGE / "skills/bundled/functions/SKILL.md").read_text(encoding="utf-8")

    def _is_outside(self, real: Path) -> bool | None:
        """For `Output.outside`. Only standing files are trusted, and attachments are a stranger's."""
        home = self.policy.home
        if real.is_relative_to(home.inbox) or real.is_relative_to(home.outside):
            return True
        verdicts = {hooks.trusts(real) for hooks in self.features.hooks} - {None}
        is_trusted = all(verdicts) if verdicts else is_protected(home.workspace, real) and not self._is_function(real)
        return False if is_trusted else None

    def _is_function(self, real: Path) -> bool:
        """An untrusted call may write some functions unasked, so only their feature can vouch for one."""
        return real.is_relative_to((self.policy.home.workspace / "functions").resolve())

    def read(self, context: ToolContext, arguments: Read) -> Output:
        boundary = self.policy.boundary(context.scope)
        real = boundary.resolve(arguments.path)
        outside = self._is_outside(real)
        with boundary.open(real) as descriptor:
            if real.is_dir():
                names = sorted(entry.name + "/" * entry.is_dir() for entry in os.scandir(descriptor))
                return Output(_page((f"{name}\n" for name in names), arguments) or "(empty folder)", outside=outside)
            if real.suffix.lower() in PICTURE_SUFFIXES:
                media = self.outputs.media(boundary.read(real), bool(outside))
                return Output(f"{arguments.path} ({media.type})", media=(media,), outside=outside)
            if os.pread(descriptor, 8, 0).startswith(DOCUMENT_STARTS):
                content = boundary.read(real)
                if text := self.outputs.document(content, context.ctx):
                    if content.startswith(PDF):
                        return self._read_pdf(context, arguments, content, text, outside)
                    return Output(_page(_lines(io.StringIO(text)), arguments), outside=outside)
            size = os.fstat(descriptor).st_size
            head = decode(os.pread(descriptor, HEAD_BYTES, 0), whole=size <= HEAD_BYTES)
            if head.is_binary:
                return Output(f"{arguments.path} is a binary file of {size:,} bytes, or UTF-16 or UTF-32 text.")
            os.lseek(descriptor, len(head.bom), os.SEEK_SET)
            with open(descriptor, encoding=head.codec, errors="replace", closefd=False) as file:
                page = _page(_lines(file), arguments) or "(empty file)"
            if "\ufffd" in page:
                page += f"\n[Read as {head.encoding}. Each \ufffd stands for bytes that do not fit that encoding]"
            elif head.encoding != "utf-8":
                page += f"\n[Read as {head.encoding}]"
            return Output(page, outside=outside)

    def _read_pdf(
        self, context: ToolContext, arguments: Read, content: bytes, text: str, outside: bool | None
    ) -> Output:
        """Text, which every model takes. A page comes as a picture only if it has no text, or on request."""
        lines = list(_lines(io.StringIO(text)))
        starts = [offset for offset, line in enumerate(lines, 1) if re.fullmatch(r"\[Page \d+\]\n", line)]
        if arguments.page and not 1 <= arguments.page <= len(starts):
            raise UserError(f"{arguments.path} has pages 1 to {len(starts)}.")
        if arguments.page and arguments.offset <= 1:
            arguments = arguments.model_copy(update={"offset": starts[arguments.page - 1]})
        number = max(bisect(starts, arguments.offset), 1)
        shown = f"[Pages in all: {len(starts)}]\n{_page(lines, arguments)}"
        if not (arguments.look or converters.NO_TEXT in lines[starts[number - 1]]):
            return Output(shown, outside=outside)
        picture = convert(converters.pdf_picture, content, str(number), ctx=context.ctx)
        media = self.outputs.media(picture, bool(outside))
        return Output(f"[The picture is page {number}]\n{shown}", media=(media,), outside=outside)

    def save(self, context: ToolContext, arguments: Write | Edit) -> Output:
        boundary = self.policy.boundary(context.scope)
        real = boundary.resolve(arguments.path, write=True)
        with self.features.changing(context.ctx, context.scope, real):
            with edit_lock(self.policy.home):
                # The path or the file may have changed since the policy looked.
                if any(
                    permission not in context.approved
                    for permission in self.policy.unmet(context.scope, self.permissions(context.scope, arguments))
                ):
                    raise UserError(f"{arguments.path} changed while the owner was being asked. Nothing was written.")
                content = _changed(boundary, real, arguments)
                replaced = real.stat().st_size if isinstance(arguments, Write) and real.is_file() else 0
                if boundary.is_protected(real):
                    change = _change(boundary, real, arguments)
                    for hooks in self.features.hooks:
                        hooks.before_save(context, change)
                with AutorunGuard(self.policy.home).watch(boundary) as snapshot:
                    boundary.write(real, content)
            if snapshot.set_aside:  # it may name files that a running command chose
                return Output(snapshot.remark(), exposed=snapshot.set_aside != [real])
            said = filter(None, [hooks.after_save(context, real) for hooks in self.features.hooks])
        remarks = [Output(remark) if isinstance(remark, str) else remark for remark in said]
        if replaced:
            remarks.insert(0, Output(f"It replaced an existing file of {replaced:,} bytes."))
        text = "\n".join([f"Saved {arguments.path} ({len(content):,} bytes).", *(remark.text for remark in remarks)])
        return Output(text, exposed=any(remark.outside or remark.exposed for remark in remarks))

    def permissions(self, scope: Scope, arguments: Write | Edit) -> list[Permission]:
        boundary = self.policy.boundary(scope)
        real = boundary.resolve(arguments.path, write=True)
        if not boundary.is_protected(real):
            return [each for each in self.features.folder_permissions(scope) if real.is_relative_to(each.subject)]
        change = _change(boundary, real, arguments)
        for hooks in self.features.hooks:
            if (permissions := hooks.save_permissions(scope, change)) is not None:
                return permissions
        return [Permission(kind="standing", subject=str(real.relative_to(boundary.workspace)), detail=change.diff)]


def _change(boundary: Boundary, real: Path, arguments: Write | Edit) -> FileChange:
    name = str(real.relative_to(boundary.workspace))
    versions = boundary.read(real) if real.exists() else b"", _changed(boundary, real, arguments)
    # Split at newlines alone, so that the question shows every other character that can end a line.
    before, after = (decode(version, "backslashreplace").text.split("\n") if version else [] for version in versions)
    diff = "\n".join(difflib.unified_diff(before, after, name, name, lineterm=""))
    return FileChange(real, *versions, diff, is_partial=isinstance(arguments, Edit))


def _lines(file: TextIO) -> Iterable[str]:
    """A line longer than a page counts as several, so that all of it can be reached."""
    return iter(lambda: file.readline(PAGE_LENGTH), "")


def _page(lines: Iterable[str], arguments: Read) -> str:
    first, page, length = max(arguments.offset, 1), list[str](), 0
    for line in islice(lines, first - 1, None):
        length += len(line)
        if page and (length > PAGE_LENGTH or len(page) == arguments.limit):
            return f"{''.join(page)}\n[There is more: read on with offset={first + len(page)}]"
        page.append(line)
    if not page and first > 1:
        raise UserError(f"{arguments.path} has fewer than {first} lines.")
    return "".join(page)


def _changed(boundary: Boundary, real: Path, arguments: Write | Edit) -> bytes:
    """An edit leaves the encoding, a BOM, line endings and undecodable parts as they are."""
    if isinstance(arguments, Write):
        return arguments.content.encode()
    before = boundary.read(real)
    file = decode(before, "surrogateescape")
    if file.is_binary or file.encode(file.text) != before:
        why = NOT_TEXT if file.is_binary else f"Saving it as {file.encoding} would change other parts. Use a command."
        raise UserError(f"{arguments.path} cannot be edited. {why}")
    content, old, new = file.text, arguments.old, arguments.new
    if "\r\n" in content and ("\n" not in old or old not in content):  # `read` shows such a file with \n
        old, new = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (old, new))
    if not old or old not in content:
        raise UserError(f"`old` does not occur in {arguments.path}. Read the file and copy the text exactly.")
    if (count := content.count(old)) > 1 and not arguments.all:
        raise UserError(
            f"`old` occurs {count} times in {arguments.path}. Include more of its surroundings, or set `all`."
        )
    after = file.encode(content.replace(old, new))
    if after is None:
        raise UserError(f"{arguments.path} is in {file.encoding}, which cannot hold `new`. Convert it to UTF-8 first.")
    return after
