"""Functions, and everything else that is scheduled."""

from typing import Any

from pydantic_core import from_json

from agentd.errors import UserError
from agentd.sidecar.versions import is_helper
from agentd.sidecar.views import helpers_of, live_revision, users_of
from agentd.web.console.site import Done, Site, parsed

RESULTS, FUNCTIONS, REMINDERS = 10, 100, 100  # on a page


def is_troubled(function: dict[str, Any]) -> bool:
    return bool(function["error"]) or function["health"] not in ("live", "paused")


def add(site: Site) -> None:
    functions, reminders = site.app.functions, site.app.reminders

    @site.page("/functions", "functions.html", "Functions")
    def listing(skip: str = "") -> dict[str, Any]:
        rows, skipped = sorted(functions.list(), key=lambda row: not is_troubled(row)), parsed(skip, "skip")
        return {
            "functions": rows[skipped : skipped + FUNCTIONS],
            "later": skipped + FUNCTIONS if len(rows) > skipped + FUNCTIONS else 0,
        }

    @site.page("/function", "function.html", "Functions")
    def function(name: str, version: str = "") -> dict[str, Any]:
        path, versions = functions.path(name), functions.history(name)
        file = path.removeprefix("functions/")
        helper = {"name": name, "file": path, "status": "helper", "error": None}
        shown = helper if is_helper(file) else functions.show(name)
        version = version or (versions[0].id if versions else "")
        users = users_of(functions, file) if is_helper(file) else []
        return {
            "function": shown,
            "reports": functions.runs(name, RESULTS) if functions.get(name) else [],
            "helpers": helpers_of(functions, file),
            "users": [_user(each) for each in users],
            "live": live_revision(functions, file, versions, users),
            "versions": versions,
            "version": version,
            "diff": version and functions.diff(name, version),
        }

    def _user(file: str) -> tuple[str, str | None]:
        """The name of a file's page, and why the file was not deployed."""
        source = functions.store.source(file)
        return (
            source.names[0] if source and source.names else file.removesuffix(".py")
        ), source.error if source else None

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
        has_page = functions.get(name) or is_helper(name)
        return Done(said, site.url("/function", name=name) if has_page else site.url("/functions"))

    @site.page("/schedules", "schedules.html", "Schedules")
    def schedules(skip: str = "") -> dict[str, Any]:
        pending, skipped = reminders.all(), parsed(skip, "skip")
        return {
            "reminders": pending[skipped : skipped + REMINDERS],
            "later": skipped + REMINDERS if len(pending) > skipped + REMINDERS else 0,
            "functions": sorted((row for row in functions.list() if row["next"]), key=lambda row: row["next"])[
                :FUNCTIONS
            ],
        }

    @site.action("/schedules/cancel")
    def cancel(id: str) -> Done:
        with reminders.engine.batch() as tx:
            reminders.cancel(tx, reminders.find(id))
        return Done("Cancelled.")
