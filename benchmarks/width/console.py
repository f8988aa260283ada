"""The console's pages."""

import pkgutil
from importlib import import_module

from agentd.loop.models import TURN
from agentd.web.console import pages
from agentd.web.console.site import Site
from benchmarks.width.homes import LONG, QUERIES, text
from tests.support.browser import Visitor
from tests.support.harness import unique

TWINS = {
    "POST /function/run": "agentd functions run",
    "POST /function/rollback": "agentd functions rollback",
    "POST /schedules/cancel": "agentd schedules cancel",
    "POST /goals/do": "agentd goal",
    "POST /changes/undo": "agentd undo",
    "POST /run/cancel": "agentd runs cancel",
    "POST /run/retry": "agentd runs retry",
    "POST /file/save": "tool write",
    "POST /file/rollback": "agentd memory rollback",
    "POST /skills/create": "agentd skills add",
    "POST /permissions/answer": "/approve",
    "POST /permissions/allow": "agentd grants add",
    "POST /permissions/revoke": "agentd grants revoke",
    "POST /secrets/set": "/secret",
    "POST /secrets/remove": "agentd secrets remove",
    "POST /secrets/revoke": "agentd secrets revoke",
    "POST /settings/set": "/set",
    "POST /accounts/mail/remove": "agentd mail remove",
    "POST /accounts/calendar/remove": "agentd calendar remove",
    "POST /accounts/login": "/login",
    "POST /accounts/logout": "agentd logout",
    "POST /accounts/browser/logout": "agentd browser signout",
    "GET /events": "GET /api/conversations/{name}/events",
}
LEFT_OUT = {f"console {route}": f"it does the work of `{twin}`" for route, twin in TWINS.items()}
LEFT_OUT |= dict.fromkeys(("console POST /upload", "console GET /download"), "it moves one file")
LEFT_OUT |= dict.fromkeys(("GET /", "GET /console", "GET /console/{rest}"), "the way to the console's pages")


def routes(app):
    site = Site(app)
    for module in pkgutil.iter_modules(pages.__path__):
        import_module(f"{pages.__name__}.{module.name}").add(site)
    return site.routes


def visit(trial):
    trial.http("POST /api/console/link")
    owner, [turn] = Visitor(trial.daemon), trial.daemon.app.engine.runs(1, kind=TURN.name)

    def use(route, /, case="", **fields):
        method, path = route.split()
        with trial.timing(f"console {route}", case):
            status, answer = getattr(owner, method.lower())(path, **fields)
        assert status == 200, (route, answer)

    for path in (
        "/",
        "/overview",
        "/changes",
        "/runs",
        "/goals",
        "/functions",
        "/schedules",
        "/memory",
        "/skills",
        "/spending",
        "/skills/new",
        "/conversations",
        "/notices",
        "/permissions",
        "/secrets",
        "/accounts",
        "/settings",
    ):
        use(f"GET {path}")
    use("GET /run", id=turn.id)
    use("GET /skill", name="functions")
    use("GET /file", path="MEMORY.md")
    use("GET /memory", case="a search", q=QUERIES[0])
    use("GET /spending", case="90 days by conversation", days=90, by="conversation")
    use("GET /memory", case="every day", days="all")
    use("GET /conversations", case="a search", q="chat 1")
    use("GET /runs", case="by conversation and status", conversation=LONG, status="completed")
    (trial.daemon.workspace / "functions/_rates.py").write_text("RATE = 2\n")
    use("GET /function", case="a helper", name="_rates")
    for route in ("GET /function", "POST /function/pause", "POST /function/resume"):
        use(route, name="f0")
    use("POST /send", name=LONG, text=text(), id=unique())
    trial.daemon.ask(LONG, text())
