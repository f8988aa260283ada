"""Functions as the owner sees them: their runs, and which version of a file is live."""

import json
from collections.abc import Sequence
from functools import partial

from agentd.durable import Run
from agentd.errors import UserError
from agentd.loop.views import Action, RunView, refused
from agentd.safety.history import History, Revision
from agentd.sidecar.models import FUNCTION, REPAIR
from agentd.sidecar.service import FunctionService
from agentd.sidecar.versions import is_helper


def views(functions: FunctionService) -> list[RunView]:
    return [
        RunView(FUNCTION, "Function", about=partial(_about, functions), retry=partial(_retry, functions)),
        RunView(
            REPAIR,
            "Repair",
            about=lambda run: run.result or "",
            retry=lambda run: refused("Ask in the chat for the function to be fixed."),
        ),
    ]


def _about(functions: FunctionService, run: Run) -> str:
    if run.status == "cancelled":
        return functions.engine.metadata(run.id).get("refusal", "")
    if run.result is None or isinstance(run.result, str):
        return run.result or ""
    return json.dumps(run.result, ensure_ascii=False)


def _retry(functions: FunctionService, run: Run) -> Action | None:
    live, metadata = functions.get(str(run.subject)), functions.engine.metadata(run.id)
    version = metadata.get("function_version")
    if not live:
        return refused("The function has been removed.")
    if not version:
        return refused("It never began. Run the function instead.") if "refusal" in metadata else None
    kept = f"It keeps the version that it began with, {version[:7]}, " + (
        "which is still live."
        if version == live.version
        else "and not your later edits. Run the function to use those."
    )

    def retry() -> str:
        functions.engine.retry(run.id)
        return f"Retrying {run.id}. {kept}"

    return Action("Retry", f"It goes on from its last finished step. {kept}", retry)


def helpers_of(functions: FunctionService, file: str) -> list[str]:
    """The helpers that a file uses as it is now, whether or not it could be deployed."""
    try:
        return sorted(functions.versions.read(file).sources.keys() - {file})
    except UserError:  # the file's own error says why
        return []


def users_of(functions: FunctionService, helper: str) -> list[str]:
    """The files whose live version, or last attempt at one, includes the helper."""
    attempts = {(file, source.version) for file, source in functions.store.sources().items()}
    live = {(function.file, function.version) for function in functions.store.all()}
    stored = [(file, id) for file, id in attempts | live if functions.versions.path(id).exists()]
    return sorted({file for file, id in stored if helper in functions.versions.load(id).sources})


def live_revision(functions: FunctionService, file: str, revisions: Sequence[Revision], users: Sequence[str]) -> str:
    """The newest revision of a file whose text is deployed, or an empty string. `users` are those of a helper."""
    files = users if is_helper(file) else [file]
    sources = [source for each in files if (source := functions.store.source(each))]
    if revisions and (sources or is_helper(file)) and not any(source.error for source in sources):
        return revisions[0].id
    live = (function for source in sources for name in source.names if (function := functions.get(name)))
    versions = [functions.versions.load(function.version).sources for function in live]
    texts = [version[file].splitlines() for version in versions if file in version]
    history = History(functions.home)
    for revision in revisions if texts else ():
        try:
            text = history.show(revision.id, f"functions/{file}").splitlines()
        except UserError:  # that revision deleted it
            continue
        if all(text == each for each in texts):
            return revision.id
    return ""
