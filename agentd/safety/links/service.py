"""An address that someone else wrote carries no data of the owner's, so reading it needs no question.

Which of several addresses is read still says a little, so each request may follow only so many.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from agentd.errors import UserError
from agentd.safety.access import Access, Permission
from agentd.safety.addresses import Address
from agentd.safety.boundary import PERSONAL_PATHS
from agentd.safety.links.store import LinkStore
from agentd.safety.links.urls import canonical, urls_in
from agentd.safety.policy import Policy
from agentd.storage.files import read_text

MAX_FOLLOWED = 40
MAX_STANDING_URLS = 2000
MAX_SCANNED_URLS = 10_000  # in one page, with repeats
STANDING_FILES = ("SOUL.md", "IDENTITY.md", "USER.md", "MEMORY.md", "skills/*/*.md", "skills/*/*/*.md")


class Links:
    """It keeps nothing in memory, so make one wherever it is needed."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.store = LinkStore(policy.engine)

    def permissions(self, access: Access, url: str) -> list[Permission]:
        """What a GET of the address needs, for `Policy.unmet`. A link that needs nothing is counted as followed."""
        url = canonical(url)
        self.policy.network.check(Address.parse(url))
        if self.may_compose(access, url) or self._is_granted(access, read_permission(url)):
            return []
        if not self.is_known(access, url):
            return [host_permission(url)]
        if self.store.follow(request_of(access), url, MAX_FOLLOWED):
            return []
        return [Permission(kind="links", subject="links", detail=f"{MAX_FOLLOWED} so far. The next is {url}")]

    def is_known(self, access: Access, url: str) -> bool:
        """Whether it stands in the owner's words, a fetched page or a standing file. Nothing is counted."""
        url = canonical(url)
        if self.store.has("owner", access.chat, url) or self.store.has("page", access.chat, url):
            return True
        return url in islice(self._standing_urls(access), MAX_STANDING_URLS)

    def may_compose(self, access: Access, url: str) -> bool:
        """Whether the call may send anything to this address's host."""
        return self._is_granted(access, host_permission(url))

    def is_composed(self, access: Access, url: str) -> bool:
        """Whether an untrusted call may have put data into the address."""
        if not access.exposed or self.is_known(access, url):
            return False
        reading = read_permission(url)
        return not any(grant.kind == "read" and grant.meets(access, reading) for grant in self.policy.grants.all())

    def may_redirect(self, access: Access, composed: str, following: str) -> bool:
        """An open redirect on an allowed host must not carry a composed address to any other."""
        sites = {str(Address.parse(url)).removeprefix("www.") for url in (composed, following)}
        return len(sites) == 1 or self.may_compose(access, following)

    def record_words(self, chat: str, text: str) -> None:
        """`text` must be trusted."""
        self.store.add("owner", chat, urls_in(text, typed=True))

    def record_composed(self, access: Access, url: str) -> None:
        """Note that an untrusted call sends data to this host.

        Its pages could put that data into their links, so for this request those links do not count as known.
        """
        self.store.add("composed", request_of(access), [str(Address.parse(url))])

    def record_page(self, access: Access, url: str, final_url: str, text: str) -> None:
        """The daemon fetched a page, by an address that was not composed. A function's links wait for `pass_on`."""
        if not all(self._vouches(access, Address.parse(each)) for each in (url, final_url)):
            return
        found = islice(urls_in(text.replace("\\/", "/")), MAX_SCANNED_URLS)  # JSON may escape slashes
        urls = [canonical(url), canonical(final_url), *dict.fromkeys(found)]
        if access.function:
            self.store.add("function", access.function, urls)
        else:
            self.store.add("page", access.chat, urls)

    def record_results(self, access: Access, urls: Iterable[str]) -> None:
        """The address fields of search results."""
        found = []
        for url in urls:
            with suppress(UserError):
                found.append(canonical(url))
        self.store.add("page", access.chat, found)

    def pass_on(self, function: str, chat: str, text: str) -> None:
        """A function tells a chat something. The addresses in it that the function fetched or found can be read."""
        self.store.add("page", chat, (url for url in urls_in(text) if self.store.has("function", function, url)))

    def _vouches(self, access: Access, address: Address) -> bool:
        """A private address that the owner did not list can only be a server in the sandbox."""
        if address.is_plainly_private and not self.policy.network.is_listed(address):
            return False
        return not self.store.has("composed", request_of(access), str(address))

    def _is_granted(self, access: Access, permission: Permission) -> bool:
        return not self.policy.unmet(access, [permission])

    def _standing_urls(self, access: Access) -> Iterator[str]:
        workspace, is_private = self.policy.home.workspace.resolve(), self.policy.is_private(access.chat)
        for pattern in STANDING_FILES:
            if is_private or pattern not in PERSONAL_PATHS:
                for path in sorted(workspace.glob(pattern)):
                    if path.is_file() and path == path.resolve():  # a symlink may lead to a file that anyone can write
                        yield from urls_in(read_text(path), typed=True)


def request_of(access: Access) -> str:
    """What the limit applies to: a request of the owner's, or one run of any other job. Sub-agents inherit it."""
    if access.job and access.job.kind == "request":
        return access.job.holder
    return f"{access.job.holder if access.job else access.chat}:{access.run}"


def read_permission(url: str) -> Permission:
    return Permission(kind="read", subject=canonical(url), detail="")


def host_permission(url: str) -> Permission:
    return Permission(kind="host", subject=str(Address.parse(url)), detail=url)
