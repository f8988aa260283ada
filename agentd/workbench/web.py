"""web_fetch and web_search."""

import codecs
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import punctuation
from typing import Any
from urllib.parse import quote, unquote, urlencode

from pydantic import Field

from agentd.errors import UserError
from agentd.llm.entries import Call, Entry, Reply, UserEntry
from agentd.loop.outputs import Outputs
from agentd.loop.scope import Scope
from agentd.loop.store.transcripts import Transcripts
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety import converters
from agentd.safety.access import Permission
from agentd.safety.addresses import Network
from agentd.safety.convert import convert
from agentd.safety.converters import SEARCH_RESULTS
from agentd.safety.fetching import BadRedirect, Page, address_of, download
from agentd.safety.policy import Policy
from agentd.safety.secrets import Secrets
from agentd.storage import network
from agentd.storage.files import write_atomically

PAGE_LENGTH = 20_000  # characters
SEARCH_MEMORY_MB = 1500  # its HTTP clients start a thread for each core, and every stack counts
SEARCH_URL = "https://duckduckgo.com"  # stands for all the engines that need no key
# What these return was written elsewhere. Any other tool can be made to repeat what the model composed.
FROM_ELSEWHERE = ("web_fetch", "web_search", "mcp_call")


class WebFetch(Arguments):
    """Read a web page, JSON, text or a PDF. Copy addresses exactly as you found them."""

    url: str = Field(max_length=8000)
    offset: int = Field(0, ge=0, description="To read on")


class WebSearch(Arguments):
    """Search the web."""

    query: str = Field(min_length=1, max_length=400)


@dataclass(frozen=True)
class WebTools:
    policy: Policy
    secrets: Secrets
    outputs: Outputs
    transcripts: Transcripts

    def tools(self) -> list[Tool[Any]]:
        return [
            Tool("web_fetch", WebFetch, self.fetch, "read", self.permissions),
            Tool("web_search", WebSearch, self.search, "read"),
        ]

    def permissions(self, scope: Scope, arguments: WebFetch) -> list[Permission]:
        url = _complete(arguments.url)
        self.policy.network.check(address_of(url))
        is_cached = arguments.offset and self._cache_path(scope, url).exists()
        return [] if not scope.exposed or is_cached or self._was_given(scope, url) else [_host_permission(url)]

    def _was_given(self, scope: Scope, url: str) -> bool:
        """Whether the address stood in text that the model did not write, and so carries nothing that it chose."""
        bare = url.partition("://")[2].removesuffix("/")
        # Only the escapes that sending adds anyway: a free choice of them could spell anything.
        plain = unquote(bare) if quote(unquote(bare), safe=punctuation) == bare else bare
        spellings = "|".join(map(re.escape, {bare, plain}))
        pattern = re.compile(rf"(?<![\w.@-])(?:{spellings})/?(?![\w/%=&-]|[.?:]\w)")
        for conversation in {scope.conversation, scope.chat}:
            transcript = self.transcripts.load(conversation)
            if any(map(pattern.search, transcript.current_sections().values())):
                return True
            composed, exposed_at, latest = False, None, 0.0
            calls: dict[str, Call] = {}
            for entry in transcript.entries:
                latest = latest if entry.exposed else getattr(entry, "at", 0) or latest
                if exposed_at is None and entry.exposes:
                    exposed_at = latest
                if isinstance(entry, Reply):
                    calls |= {call.id: call for call in entry.calls}
                    composed = composed or any(pattern.search(text) for call in entry.calls for text in _texts(call))
                elif pattern.search(entry.text):
                    if entry.origin == "owner":
                        return True
                    if not composed and (exposed_at is None or self._is_foreign(scope, entry, calls, exposed_at)):
                        return True
        return False

    def _is_foreign(self, scope: Scope, entry: Entry, calls: dict[str, Call], exposed_at: float) -> bool:
        """For an entry that came once the model was exposed: whether the model can have had no hand in it."""
        if isinstance(entry, UserEntry):  # not a notice, which a scheduled task or a goal may have written
            return entry.sender == "guest" or entry.kind == "quote"
        if not (call := calls.get(getattr(entry, "call", ""))) or getattr(entry, "error", False):
            return False
        if call.name == "read":
            with suppress(UserError, OSError):
                return self.policy.boundary(scope).resolve(call.object["path"]).stat().st_ctime < exposed_at
        return call.name in FROM_ELSEWHERE

    def _cache_path(self, scope: Scope, url: str) -> Path:
        """Where a long page is cached, so that reading on needs no second request."""
        return (
            self.policy.home.outside
            / f"page-{hashlib.sha256(f'{scope.conversation} {url}'.encode()).hexdigest()[:16]}.txt"
        )

    def fetch(self, context: ToolContext, arguments: WebFetch) -> Output:
        url, start = _complete(arguments.url), arguments.offset
        cached, failed = self._cache_path(context.scope, url), False
        if start and cached.exists():
            text = cached.read_bytes().decode()
        else:
            try:
                page = download(context.ctx, self.policy.network, url, partial(self._may_follow, context, url))
            except BadRedirect as error:
                return Output(str(error), error=True, outside=True)
            failed = page.status >= 400
            if failed and not page.body:
                raise UserError(f"The server answered with status {page.status}.")
            if page.type.startswith("image/") and "svg" not in page.type:
                media = self.outputs.media(page.body, outside=True)
                return Output(f"A picture ({media.type})", outside=True, media=(media,))
            text = f"[Status {page.status}]\n{_text(context, page)[:2000]}" if failed else _text(context, page)
            text = self.secrets.redact(text).encode(errors="replace").decode()
            if len(text) > PAGE_LENGTH:
                write_atomically(cached, text)
        if start and start >= len(text):
            raise UserError(f"The page has only {len(text):,} characters.")
        end = start + PAGE_LENGTH
        more = (
            f"\n[There is more, {len(text):,} characters in all: read on with offset={end}]" if end < len(text) else ""
        )
        return Output(text[start:end] + more, error=failed, outside=True)

    def _may_follow(self, context: ToolContext, first: str, following: str) -> bool:
        """An open redirect on a granted host must not carry a composed address to any other."""
        sites = {str(address_of(url)).removeprefix("www.") for url in (first, following)}
        if len(sites) == 1 or context.approved or not self.policy.unmet(context.scope, [_host_permission(following)]):
            return True
        return self._was_given(context.scope, first)

    def search(self, context: ToolContext, arguments: WebSearch) -> Output:
        settings, query = self.policy.settings.search, arguments.query
        if settings.searxng_url:
            url = f"{settings.searxng_url.rstrip('/')}/search?{urlencode({'q': query, 'format': 'json'})}"
            answer = _query_service(
                context, "SearXNG", url, {}, "Its settings must list `json` under `search.formats`."
            )
            if not (found := answer.get("results")) and answer.get("unresponsive_engines"):
                raise UserError("The search failed: SearXNG's engines are blocked or did not answer. Try again later.")
            fields = "title", "url", "content"
        elif key := self.secrets.get("BRAVE_API_KEY"):
            parameters = urlencode({"q": query, "count": SEARCH_RESULTS, "text_decorations": "false"})
            url, headers = (
                f"{settings.brave_url.rstrip('/')}/res/v1/web/search?{parameters}",
                {"X-Subscription-Token": key},
            )
            answer = _query_service(context, "Brave", url, headers, "Check BRAVE_API_KEY and its quota.")
            found = (answer.get("web") or {}).get("results")
            fields = "title", "url", "description"
        else:
            proxy = (network.proxy_for(SEARCH_URL) or "").replace("socks5:", "socks5h:", 1)  # the proxy looks names up
            env = {"DDGS_PROXY": proxy, "SSL_CERT_FILE": network.ca_bundle(self.policy.home.local)}
            given = {name: str(value) for name, value in env.items() if value}
            found = json.loads(
                convert(converters.search, query.encode(), ctx=context.ctx, env=given, memory_mb=SEARCH_MEMORY_MB)
            )
            fields = "title", "href", "body"
        results = [
            "\n".join(str(result.get(field) or "")[:1000] for field in fields)
            for result in (found or [])[:SEARCH_RESULTS]
        ]
        return Output("\n\n".join(results), outside=True) if results else Output("No results.")


def _host_permission(url: str) -> Permission:
    return Permission(kind="host", subject=str(address_of(url)), detail=url)


def _complete(url: str) -> str:
    """With a scheme, and without the fragment, which is never sent."""
    url = url.strip().partition("#")[0]
    return url if re.match(r"[\w+.-]+://", url) else f"https://{url}"


def _texts(call: Call) -> Iterator[str]:
    return (value if isinstance(value, str) else json.dumps(value) for value in call.object.values())


def _text(context: ToolContext, page: Page) -> str:
    try:
        charset = codecs.lookup(page.charset or "").name
    except LookupError:
        charset = ""
    if page.body.startswith(b"%PDF-"):
        return convert(converters.pdf, page.body, ctx=context.ctx).decode()
    if page.type in ("text/html", "application/xhtml+xml"):
        return convert(converters.html, page.body, page.url, charset, ctx=context.ctx).decode()
    if not charset and b"\0" in page.body[:8192]:
        raise UserError(f"It is a binary file of {len(page.body):,} bytes. Download it with a command.")
    return page.body.decode(charset or "utf-8", errors="replace").removeprefix("\ufeff")


def _query_service(context: ToolContext, service: str, url: str, headers: dict[str, str], hint: str) -> dict[str, Any]:
    """The owner chose this address, so it may be a private one."""
    address = address_of(url)
    page = download(
        context.ctx,
        Network([url]),
        url,
        lambda following: address_of(following) == address,
        {"Accept": "application/json", **headers},
    )
    with suppress(ValueError):
        if page.status == 200 and isinstance(answer := json.loads(page.body), dict):
            return answer
    raise UserError(f"{service} gave no results (status {page.status}). {hint}")
