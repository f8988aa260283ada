"""The reference pages, made from the code. `scripts/reference` writes them."""

import json
import os
from pathlib import Path
from unittest import mock

from typer.main import get_command

from agentd.cli.app import _build
from agentd.service import build
from agentd.storage import catalogue, config
from agentd.storage.home import Home

DOCS = Path(__file__).parents[2] / "docs"
MARK = "<!-- Made from the code by scripts/reference. Edit the code, not this page. -->"
SETTINGS = """\
Settings live in `config.toml` in the home folder. `agentd set KEY VALUE` and [`/set`](control.md#settings) change one
and apply it; an edit by hand takes effect at the next start. A dot marks a table: `http.port` is `port` under `[http]`.
A variable wins over the file. Lists take JSON or commas, and durations look like `90s`, `30m` or `2d`. A wrong or
unknown setting is named, and [the last good version](operating.md#files-that-you-edit) stays in use."""
VARIABLES = [
    ("`AGENTD_HOME`", "The home folder; `~/.agentd` if unset"),
    ("`AGENTD_LOCAL_DIR`", "Where this machine keeps its own files; `local/` in the home if unset"),
    ("[Each provider's key](models.md), `BRAVE_API_KEY`", "Keys, in place of those from `agentd secrets set`"),
    ("`ANTHROPIC_BASE_URL`, `OPENAI_BASE_URL` and the like", "Another server that speaks the provider's protocol"),
]
STORED_DATA = "`*` stands for a name or an id. The owner is the package of `agentd/` that looks after the data."
COMMANDS = "`agentd` alone opens a chat. `--help` explains the options of any command."


def page(title, *parts):
    return "\n\n".join([MARK, f"# {title}", *parts]) + "\n"


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(
        f"| {' | '.join(' '.join(cell.split()).replace('|', '&#124;') for cell in row)} |" for row in lines
    )


def settings_page():
    def row(key, field):
        assert field.description, f"The setting {key} has no description"
        default = "" if field.default_factory or field.default in (None, []) else f"`{json.dumps(field.default)}`"
        return f"`{key}`", f"`{config.variable(key)}`", default, field.description

    settings = table(
        ["Setting", "Variable", "Default", "Meaning"], [row(*each) for each in config.fields(build.SETTINGS).items()]
    )
    return page("Settings", SETTINGS, settings, "## Only as variables", table(["Variable", "Meaning"], VARIABLES))


def commands_page():
    def word(parameter):
        if parameter.param_type_name == "option":
            return f"`{'/'.join([parameter.opts[0], *parameter.secondary_opts])}`"
        name = parameter.metavar or parameter.name.upper()
        return name if parameter.required or name.startswith("[") else f"[{name}]"

    def rows(command, path):
        for name, inner in sorted(getattr(command, "commands", {}).items()):
            if hasattr(inner, "commands"):
                yield from rows(inner, [*path, name])
            elif not inner.hidden:
                assert inner.help, f"The command {name} has no help"
                arguments = [word(each) for each in inner.params if each.param_type_name == "argument"]
                options = [word(each) for each in inner.params if each.param_type_name == "option" and not each.hidden]
                yield f"`{' '.join([*path, name, *arguments])}`", " ".join(options), inner.help.partition("\n\n")[0]

    with mock.patch.dict(os.environ, clear=True):  # some chat commands exist only while a channel is on
        app = build.build(Home(Path("/nonexistent")), build.SETTINGS(timezone="UTC", telegram={"token": "1:x"}))
    terminal = table(["Command", "Options", "Does"], rows(get_command(_build("")), ["agentd"]))
    chat = table(
        ["Command", "Does"], [(f"`/{name}`", command.help) for name, command in sorted(app.features.commands.items())]
    )
    return page("Commands", "## In a terminal", COMMANDS, terminal, "## In any chat", chat)


def stored_data_page():
    def listing(what, families):
        rows = [
            (", ".join(f"`{name}`" for name in each.patterns.split()), f"`{each.owner}`", each.holds, each.retention)
            for each in families
        ]
        return table([what, "Owner", "Holds", "Kept"], rows)

    keys, files = listing("Keys", catalogue.KEYS), listing("Files", catalogue.FILES)
    return page("Stored data", STORED_DATA, "## In Redis", keys, "## In the home folder", files)


PAGES = {"settings.md": settings_page, "commands.md": commands_page, "stored-data.md": stored_data_page}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (DOCS / name).write_text(make())
