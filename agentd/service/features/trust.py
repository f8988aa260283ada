"""What the owner opens to the agent."""

from pathlib import Path

from agentd.app import App, Command, Invocation
from agentd.errors import Problem


def install(app: App) -> None:
    def allow(typed: Invocation) -> str:
        if not typed.argument:
            return "Open folders: " + ", ".join(map(str, [app.home.workspace, *app.policy.folders()]))
        folder = Path(typed.argument).expanduser()
        if not folder.is_absolute() or not folder.is_dir():
            raise Problem(f"{typed.argument} is not the full path of a folder.")
        app.policy.allow_folder(typed.tx, folder.resolve())
        app.chats.mention(typed.tx, typed.conversation, f"The owner opened the folder {folder.resolve()} to you.")
        return f"Opened {folder.resolve()}."

    app.commands["allow"] = Command("Open a folder to the agent: /allow PATH", allow)
    app.problems.append(lambda: [fault] if (fault := app.sandbox.fault()) else [])
