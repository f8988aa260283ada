from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.output import AsJson, dump, say, table
from agentd.errors import UserError
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.eval.scoring import Report
    from agentd.service.app import App


def register(cli: typer.Typer) -> None:
    cli.command("eval")(run_eval)


def run_eval(
    model: Annotated[str | None, typer.Option(help="Such as openai:NAME; the configured one by default.")] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="How often to ask each case.")] = 1,
    pass_mark: Annotated[float, typer.Option(min=0, max=1, help="The share that must be right.")] = 0.8,
    file: Annotated[Path | None, typer.Option("--cases", help="Use only the cases in this file.")] = None,
    only: Annotated[str, typer.Option(help="Only cases that expect this action, or whose message holds it.")] = "",
    parallel: Annotated[int, typer.Option(min=1, max=64, help="How many calls to make at once.")] = 4,
    max_tokens: Annotated[int, typer.Option(min=16, help="The longest response, thinking included.")] = 4000,
    as_json: AsJson = False,
) -> None:
    """Score the model's first action on a set of messages. It costs one model call for each, and runs no tool."""
    from rich.console import Console
    from rich.progress import Progress

    from agentd.eval import cases, scoring
    from agentd.storage.config import check_model

    home, wanted = Home.find(), only.strip().lower()
    files = [file] if file else [path for path in (cases.SHIPPED, home.root / "eval.yaml") if path.exists()]
    chosen = [
        case
        for path in files
        for case in cases.load(path)
        if (case.expect == wanted if wanted in cases.ACTIONS else wanted in case.ask.lower())
    ] * repeats
    if not chosen:
        raise UserError(f"No case matches {only!r}." if only else f"{file} holds no cases.")
    try:
        model = model and check_model(model)
    except ValueError as error:
        raise UserError(f"{error}.") from None
    console = Console(stderr=True)
    with _app(home) as app, Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Asking", total=len(chosen))
        report = scoring.evaluate(
            app, chosen, model or app.settings.model, pass_mark, parallel, max_tokens, lambda: bar.advance(task)
        )
    if as_json:
        dump(report.data())
    else:
        _show(report)
    if report.failure:
        raise UserError(report.failure)


@contextmanager
def _app(home: Home) -> Iterator["App"]:
    """The meter, the cap and a local model all need the daemon, so one runs for as long as the eval if none did."""
    from agentd.cli.daemon import ensure_daemon, stop_daemon
    from agentd.service.build import connect
    from agentd.service.connection import NotRunning

    try:
        app = connect(home)
    except NotRunning:
        pass
    else:
        yield app
        return
    ensure_daemon(home)
    try:
        yield connect(home)
    finally:
        stop_daemon(home)


def _show(report: "Report") -> None:
    from agentd.eval.cases import ACTIONS

    if misses := [vars(trial) for trial in report.trials if trial.chosen != trial.expected]:
        table(misses)
        say("")
    columns = list(dict.fromkeys([*ACTIONS, *(trial.chosen for trial in report.trials)]))
    rows = [
        {"expected": expected, **{column: chosen[column] or "." for column in columns}}
        for expected, chosen in report.confusion.items()
    ]
    table(rows)
    score, spent = "no score" if report.score is None else f"{report.score:.0%}", report.spent
    say(f"\n{report.model}: {report.right} of {report.answered} right ({score}). Errors: {len(report.errors)}.")
    say(f"Cost: {spent.tokens:,} tokens ({spent.cache_hit_rate:.0%} cached), {spent.cost()}.")
