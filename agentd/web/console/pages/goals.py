from typing import Any

from agentd.goals.models import ENDED, TRANSITIONS
from agentd.loop.intake import check_name
from agentd.web.console.site import Done, Site


def add(site: Site) -> None:
    desk = site.app.goals

    @site.page("/goals", "goals.html", "Goals")
    def goals() -> dict[str, Any]:
        found = sorted(desk.all(), key=lambda goal: (goal["status"] in ENDED, -goal["changed"]))
        return {"goals": found, "transitions": TRANSITIONS, "ended": ENDED}

    @site.action("/goals/do")
    def do(conversation: str, action: str, text: str = "") -> Done:
        check_name(site.app, conversation)
        return Done(desk.do(conversation, action, text).partition("\n")[0])
