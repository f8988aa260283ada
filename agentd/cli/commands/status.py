import typer

from agentd.cli.client import Client, Unreachable
from agentd.cli.daemon import is_running
from agentd.cli.output import AsJson, dump, record
from agentd.errors import UserError
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(status)


def status(as_json: AsJson = False) -> None:
    """Show how the daemon is doing. Fails unless it is healthy."""
    home = Home.find()
    try:
        state = Client(home).status()
    except Unreachable as error:
        running = is_running(home)
        reason = str(error) if running else "agentd is not running. Start it with `agentd` or `agentd run`."
        if as_json:
            dump({"running": running, "healthy": False, "problems": [reason]})
        raise UserError(reason) from error
    if as_json:
        dump({"running": True, **state})
    else:
        record(
            {
                "agentd": f"{'healthy' if state['healthy'] else 'unhealthy'} (pid {state['pid']})",
                "version": state["version"],
                "home": home.root,
                "url": state["url"],
                "model": state["model"],
                "roles": ", ".join(f"{role} {'up' if up else 'down'}" for role, up in state["roles"].items()),
                "runs": ", ".join(f"{count} {status}" for status, count in state["runs"].items() if count),
                "folders": "\n".join(state["folders"]),
                **state["details"],
                "problems": "\n".join(state["problems"]),
            }
        )
    if not state["healthy"]:
        raise UserError(f"agentd is not healthy. See {home.log}.")
