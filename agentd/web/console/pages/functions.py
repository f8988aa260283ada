"""Functions, and everything else that is scheduled."""

from typing import Any

from pydantic_core import from_json

from agentd.errors import UserError
from agentd.web.console.site import Done, Site, parsed

RESULTS, REMINDERS = 10, 100  # on a page


def add(site: Site) -> None:
    functions, reminders = site.app.functions, site.app.reminders

    @site.page("/functions", "functions.html", "Functions")
    def listing() -> dict[str, Any]:
        return {"functions": functions.list()}

    @site.page("/function", "function.html", "Functions")
    def function(name: str, version: str = "") -> dict[str, Any]:
        shown, versions = functions.show(name), functions.history(name)
        version = version or (versions[0].id if versions else "")
        return {
            "function": shown,
            "reports": functions.runs(name, RESULTS) if shown["status"] != "broken" else [],
            "versions": versions,
            "version": version,
            "diff": version and functions.diff(name, version),
        }

    @site.action("/function/run")
    def run(name: str, input: str = "") -> Done:
        try:
            given = from_json(input.strip() or "null", allow_inf_nan=False)
        except ValueError as error:
            raise UserError(f"""The input is not JSON ({error}). Write it like {{"city": "Oslo"}}.""") from None
        return Done(go=site.url("/run", id=functions.start(name, given)))

    @site.action("/function/pause")
    def pause(name: str) -> Done:
        functions.pause(name)
        return Done(f"Paused {name}. Runs that have begun go on.")

    @site.action("/function/resume")
    def resume(name: str) -> Done:
        functions.resume(name)
        return Done(f"Resumed {name}.")

    @site.action("/function/rollback")
    def rollback(name: str, version: str) -> Done:
        said = functions.rollback(name, version)
        return Done(said, site.url("/function", name=name) if functions.get(name) else site.url("/functions"))

    @site.page("/schedules", "schedules.html", "Schedules")
    def schedules(skip: str = "") -> dict[str, Any]:
        pending, skipped = reminders.all(), parsed(skip, "skip")
        return {
            "reminders": pending[skipped : skipped + REMINDERS],
            "later": skipped + REMINDERS if len(pending) > skipped + REMINDERS else 0,
            "functions": sorted((row for row in functions.list() if row["next"]), key=lambda row: row["next"]),
        }

    @site.action("/schedules/cancel")
    def cancel(id: str) -> Done:
        with reminders.engine.batch() as tx:
            reminders.cancel(tx, reminders.find(id))
        return Done("Cancelled.")
