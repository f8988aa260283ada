"""The commands. To add one, add a module with `register(cli: typer.Typer)`, and list it in `app.COMMANDS`.

Name the module after its command: `agentd NAME` then loads that module alone. `--help` and any other name load them
all, so import anything heavy (redis, rich, the settings, the daemon's own packages) inside the command.

Print with `agentd.cli.output`, and fail by raising `UserError`.
"""
