from typing import Any

from agentd.goals.models import ENDED
from agentd.goals.views import actions, limits
from agentd.loop.intake import check_name
from agentd.web.console.site import Done, Site


def add(site: Site) -> None:
    service = site.app.goals

    @site.page("/goals", "goals.html", "Goals")
    def goals() -> dict[str, Any]:
        found = sorted(service.all(), key=lambda goal: (goal["status"] in ENDED, -goal["changed"]))
        stored = {goal.id: goal for goal in service.store.all()}
        return {
            "goals": [
                {
                    **view,
                    "actions": actions(service, goal),
                    "limits": limits(service, goal),
                    "is_spent": service.store.is_spent(goal),
                }
                for view in found
                if (goal := stored.get(view["id"]))
            ]
        }

    @site.action("/goals/do")
    def do(conversation: str, action: str, text: str = "") -> Done:
        check_name(site.app, conversation)
        return Done(service.do(conversation, action, text).partition("\n")[0])
