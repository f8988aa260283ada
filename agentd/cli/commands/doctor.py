from dataclasses import asdict
from typing import Annotated

import typer

from agentd.cli.output import AsJson, dump, say
from agentd.errors import UserError
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(doctor)


def doctor(
    model: Annotated[bool, typer.Option(help="Make one very short model call.")] = True, as_json: AsJson = False
) -> None:
    """Check everything that agentd needs, and say how to fix what is wrong."""
    from agentd.service.doctor import examine

    findings = []
    for finding in examine(Home.find(), model):
        findings.append(finding)
        if not as_json:
            say(f"{finding.state:<9}{finding.check:<11}{finding.text}")
    if as_json:
        dump([asdict(finding) for finding in findings])
    if failed := dict.fromkeys(finding.check for finding in findings if finding.state == "failed"):
        raise UserError(f"Failed: {', '.join(failed)}.")
