"""The faults and waiting approvals at the top of every page, which asks for them again every few seconds."""

from typing import Any

from agentd.web.console.site import Site, parsed


def add(site: Site) -> None:
    @site.page("/notices", "notices.html", "")
    def notices(section: str = "", name: str = "", after: str = "") -> dict[str, Any]:
        return {"section": section, "name": name, "after": parsed(after, "after", float)}
