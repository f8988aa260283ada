import gc

import typer

from agentd.storage.home import Home

ROLES = {
    "gateway": "Run only HTTP, the channels and the clock, against AGENTD_REDIS_URL.",
    "worker": "Run only a worker, against AGENTD_REDIS_URL.",
    "sidecar": "Run only the functions' sidecar, against AGENTD_REDIS_URL.",
}


def register(cli: typer.Typer) -> None:
    cli.command()(run)
    for role, summary in ROLES.items():
        cli.command(role, help=summary)(run_role)


def run() -> None:
    """Run the whole daemon in the foreground."""
    gc.disable()  # imports make little garbage, and the holes that collecting leaves would be copied by every fork
    from agentd.service import supervisor

    supervisor.run(Home.find())


def run_role(context: typer.Context) -> None:
    from agentd.service.roles import run_alone

    run_alone(Home.find(), str(context.info_name))
