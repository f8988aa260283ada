from typing import Any

from agentd.goals.models import ENDED
from agentd.goals.views import actions, limits
from agentd.loop.intake import check_name
from agentd.web.console.site import Done, Site, parsed

GOALS = 20  # on a page


def add(site: Site) -> None:
    service = site.app.goals

    @site.page("/goals", "goals.html", "Goals")
    def goals(skip: str = "") -> dict[str, Any]:
        found = sorted(service.store.all(), key=lambda goal: (goal.status in ENDED, -goal.changed))
        end = (start := parsed(skip, "skip")) + GOALS
        return {
            "goals": [
                {
                    **view,
                    "actions": actions(service, goal),
                    "limits": limits(service, goal),
                    "is_spent": service.store.is_spent(goal),
                }
                for goal in found[start:end]
                if (view := service.show(goal.conversation))
            ],
            "later": end if end < len(found) else 0,
        }

    @site.action("/goals/do")
    def do(conversation: str, action: str, text: str = "") -> Done:
        check_name(site.app, conversation)
        return Done(service.do(conversation, action, text).partition("\n")[0])
