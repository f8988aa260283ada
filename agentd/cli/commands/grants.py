from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, dump, moment, say, table
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.safety.policy import Policy


def register(cli: typer.Typer) -> None:
    help = "List, add and revoke what the agent may do unasked."
    add_group(cli, "grants", help, list_grants, add, revoke, pending)


def list_grants(context: typer.Context, as_json: AsJson = False) -> None:
    """List the folders, hosts and tools that you have allowed."""
    if context.invoked_subcommand:
        return
    rows = [{"id": grant.id, **grant.model_dump()} for grant in _policy().grants.all()]
    if not as_json:
        shown = "id", "kind", "subject", "holder", "title"
        rows = [{name: row[name] for name in shown} | {"until": moment(row["until"])} for row in rows]
    table(rows, as_json, empty="No grants.")


def add(what: Annotated[list[str], typer.Argument(help="A folder, a host, or `direct command:PROGRAM`.")]) -> None:
    """Allow something for good, as /allow does."""
    policy = _policy()
    with policy.engine.batch() as tx:
        _, outcome = policy.allow(tx, " ".join(what))
    say(outcome)


def revoke(grant: Annotated[str, typer.Argument(help="A grant's id or subject.")]) -> None:
    """Take a grant back."""
    policy = _policy()
    with policy.engine.batch() as tx:
        revoked = policy.grants.revoke(tx, grant)
    say(f"Revoked {', '.join(f'{grant.kind} {grant.subject}' for grant in revoked)}.")


def pending(as_json: AsJson = False) -> None:
    """Show what waits for your approval."""
    questions = _policy().approvals.pending()
    if as_json:
        dump([question.model_dump(mode="json") for question in questions])
        return
    answer = '{0.text}\n\nAnswer with: agentd ask "/approve {0.id}" or "/deny {0.id}"'
    say("\n\n".join(map(answer.format, questions)) or "Nothing is waiting for approval.")


def _policy() -> "Policy":
    from agentd.service.build import connect

    return connect(Home.find()).policy
