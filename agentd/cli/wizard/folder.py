"""Creates the home from the starter files."""

from agentd.cli.output import note
from agentd.storage.home import Home


def run(home: Home, interactive: bool) -> None:
    is_new = not home.exists()
    home.create()
    if is_new:
        note(f"Created {home.root}, where agentd keeps its settings, memory and conversations.")
