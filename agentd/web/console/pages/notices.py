"""The faults and waiting approvals at the top of every page, which asks for them again every few seconds."""

from typing import Any

from agentd.web.console.site import Site


def add(site: Site) -> None:
    @site.page("/notices", "notices.html", "")
    def notices(section: str = "", name: str = "") -> dict[str, Any]:
        return {"section": section, "name": name}
