"""web_fetch and web_search."""

import codecs
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus, urlencode

from filelock import FileLock
from pydantic import BaseModel, Field

from agentd.durable import Context
from agentd.errors import UserError
from agentd.llm.entries import Media, UserEntry
from agentd.loop.core import Core
from agentd.loop.feature import Feature, TurnHooks
from agentd.loop.outputs import Outputs
from agentd.loop.scope import Scope
from agentd.loop.store.transcripts import Transcripts
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety import converters
from agentd.safety.access import Permission
from agentd.safety.addresses import Network
from agentd.safety.convert import convert
from agentd.safety.converters import SEARCH_RESULTS
from agentd.safety.fetching import Page, address_of, download
from agentd.safety.links import Links, canonical, urls_in
from agentd.safety.links.service import request_of
from agentd.safety.links.store import digest
from agentd.safety.policy import Policy
from agentd.safety.secrets import Secrets
from agentd.storage import network
from agentd.storage.files import write_atomically

PAGE_LENGTH = 20_000  # characters
SEARCH_MEMORY_MB = 1500  # its HTTP clients start a thread for each core, and every stack counts
SEARCH_URL = "https://duckduckgo.com"  # stands for all the engines that need no key
NOT_FETCHED_AGAIN = "[As fetched earlier. An address is fetched only once for each request.]\n"


class WebFetch(Arguments):
    """Read a web page, JSON, text or a document. Copy addresses exactly as you found them."""

    url: str = Field(max_length=8000)
    offset: int = Field(0, ge=0, description="To read on")


class WebSearch(Arguments):
    """Search the web."""

    query: str = Field(min_length=1, max_length=400)


class Copy(BaseModel):
    """What came of fetching an address. A failure is kept too, or a server could invite repeats by failing."""

    text: str
    failed: bool = False
    media: tuple[Media, ...] = ()


def feature(core: Core) -> Feature:
    links = Links(core.policy)
    tools = WebTools(core.policy, links, core.secrets, core.outputs)
    return Feature(tools=tools.tools(), hooks=RequestRecorder(links, core.transcripts))


@dataclass(frozen=True)
class RequestRecorder(TurnHooks):
    """Records the addresses in the owner's words, and in any other trusted text that starts work."""

    links: Links
    transcripts: Transcripts

    def before_think(self, ctx: Context, scope: Scope) -> None:
        transcript = self.transcripts.load(scope.conversation)
        for entry in transcript.entries[transcript.seen :]:
            if isinstance(entry, UserEntry) and not entry.exposes and (entry.origin == "owner" or entry.wakes):
                self.links.record_words(scope.chat, entry.text)


@dataclass(frozen=True)
class WebTools:
    policy: Policy
    links: Links
    secrets: Secrets
    outputs: Outputs

    def tools(self) -> list[Tool[Any]]:
        return [
            Tool("web_fetch", WebFetch, self.fetch, "read", self.permissions, target=_site),
            Tool("web_search", WebSearch, self.search, "read"),
        ]

    def permissions(self, scope: Scope, arguments: WebFetch) -> list[Permission]:
        url = canonical(arguments.url)
        return [] if self._copy_path(scope, url, arguments.offset).exists() else self.links.permissions(scope, url)

    def _copy_path(self, scope: Scope, url: str, offset: int) -> Path:
        """The request's own copy. To read on, the conversation's newest copy will do."""
        newest = self._path(scope.conversation, url)
        return newest if offset and newest.exists() else self._path(request_of(scope), url)

    def _path(self, holder: str, url: str) -> Path:
        return self.outputs.folder(outside=True) / f"page-{digest(f'{holder} {url}')}.json"

    def fetch(self, context: ToolContext, arguments: WebFetch) -> Output:
        scope, url, start = context.scope, canonical(arguments.url), arguments.offset
        path = self._copy_path(scope, url, start)
        with FileLock(f"{path}.lock"):  # so that calls side by side make one request
            is_kept = path.exists() and (start > 0 or not self.links.may_compose(scope, url))
            if is_kept:
                copy = Copy.model_validate_json(path.read_bytes())
            else:
                try:
                    copy = self._download(context, url)
                except UserError as error:
                    copy = Copy(text=str(error), failed=True)
                write_atomically(path, copy.model_dump_json())
        if not start and len(copy.text) > PAGE_LENGTH:
            write_atomically(self._path(scope.conversation, url), copy.model_dump_json())
        text, end = copy.text, start + PAGE_LENGTH
        if start >= len(text) and start and not copy.failed:
            raise UserError(f"The page has only {len(text):,} characters.")
        shown = text if copy.failed else text[start:end]
        if end < len(text):
            shown += f"\n[There is more, {len(text):,} characters in all: read on with offset={end}]"
        if is_kept and not start:
            shown = NOT_FETCHED_AGAIN + shown
        return Output(shown, error=copy.failed, outside=True, media=copy.media)

    def _download(self, context: ToolContext, url: str) -> Copy:
        scope = context.scope
        is_composed = self.links.is_composed(scope, url)
        if is_composed:
            self.links.record_composed(scope, url)

        def may_follow(following: str) -> bool:
            return not is_composed or self.links.may_redirect(scope, url, following)

        page = download(context.ctx, self.policy.network, url, may_follow)
        failed = page.status >= 400
        if failed and not page.body:
            raise UserError(f"The server answered with status {page.status}.")
        if page.type.startswith("image/") and "svg" not in page.type:
            media = self.outputs.media(page.body, outside=True)
            return Copy(text=f"A picture ({media.type})", media=(media,))
        text = self.outputs.document(page.body, context.ctx) or _text(context, page)
        text = self.secrets.redact(text).encode(errors="replace").decode()
        if failed:
            return Copy(text=f"[Status {page.status}]\n{text[:2000]}", failed=True)
        if not is_composed:
            self.links.record_page(scope, url, page.url, text)
        return Copy(text=text)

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
        rows = [[str(result.get(field) or "")[:1000] for field in fields] for result in (found or [])[:SEARCH_RESULTS]]
        urls = [url for _, url, _ in rows if not (context.scope.exposed and _repeats(url, query))]
        self.links.record_results(context.scope, urls)
        results = ["\n".join(row) for row in rows]
        return Output("\n\n".join(results), outside=True) if results else Output("No results.", outside=False)


def _site(arguments: WebFetch) -> str:
    return str(address_of(canonical(arguments.url))).removeprefix("www.")


def _repeats(url: str, query: str) -> bool:
    """Some engines answer with the address that the query names, or with a link to the same search elsewhere."""
    is_named = not set(urls_in(url)).isdisjoint(urls_in(query, typed=True))
    return is_named or query.lower() in unquote_plus(url.partition("?")[2]).lower()


def _text(context: ToolContext, page: Page) -> str:
    try:
        charset = codecs.lookup(page.charset or "").name
    except LookupError:
        charset = ""
    is_feed = any(tag in page.body[:2000] for tag in (b"<rss", b"<feed", b"<rdf:RDF")) and page.type != "text/html"
    if is_feed and (items := convert(converters.feed, page.body, page.url, ctx=context.ctx)):
        return items.decode()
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
