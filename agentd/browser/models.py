"""The tool's arguments, and what comes back from the sandbox."""

from typing import Any, Literal

from pydantic import Base64Bytes, BaseModel, Field

from agentd.loop.tools import Arguments
from agentd.safety.addresses import Address

Action = Literal[
    "open",
    "look",
    "click",
    "type",
    "select",
    "press",
    "hover",
    "drag",
    "scroll",
    "wait",
    "back",
    "tab",
    "accept",
    "dismiss",
    "upload",
    "screenshot",
    "keep",
    "allow",
    "close",
]


class Browse(Arguments, coerce_numbers_to_str=True, frozen=True):
    """A browser, for pages that need scripts, forms or a sign-in. Each action returns the page, or what changed. Type
    a password as {secret:NAME}. For a code or captcha, send the owner a screenshot and ask. keep saves a sign-in."""

    action: Action
    url: str | None = Field(None, max_length=8000)
    ref: str | None = None
    text: str | None = Field(
        None, description="What to type, select, press, wait or look for; a file, tab, direction or ref to drag to"
    )
    fields: dict[str, str] | None = Field(None, description="To type in several: {ref: text, option or true}")
    submit: bool = Field(False, description="Then press Enter")
    page: int = Field(0, ge=0)

    @property
    def entries(self) -> dict[str, str]:
        """The text for each element that the action is about, by reference."""
        if self.action in ("type", "select") and self.fields:
            return ({self.ref: self.text or ""} if self.ref else {}) | self.fields
        if not self.ref or self.action not in (*ON_ELEMENTS, "press", "scroll"):
            return {}
        return {self.ref: "", self.text or "": ""} if self.action == "drag" else {self.ref: self.text or ""}


ON_ELEMENTS = ("click", "type", "select", "hover", "drag", "upload")


class Element(BaseModel):
    role: str
    url: str  # of its frame
    href: str = ""
    is_code: bool = False  # a field for a one-time code


class View(BaseModel):
    url: str = ""
    title: str = ""
    status: int = 200
    lines: list[str] = []
    elements: dict[str, Element] = {}
    hosts: list[str] = []  # the origins that it has loaded from
    tabs: list[str] = []
    has_history: bool = False
    next_ref: int = 1


class Download(BaseModel):
    name: str
    content: Base64Bytes


class Reply(BaseModel):
    view: View | None = None
    error: str = ""
    dialog: str = ""
    notes: list[str] = []
    picture: Base64Bytes = b""
    downloads: list[Download] = []
    profile: dict[str, Any] | None = None  # cookies and storage, in Playwright's format


def site_of(url: str) -> str:
    return str(Address.parse(url)).removeprefix("www.")


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_part_of(host: str, site: str) -> bool:
    return host == site or host.endswith(f".{site}")
