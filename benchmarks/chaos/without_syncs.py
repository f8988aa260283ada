"""`agentd` with an engine that never syncs Redis's log, to show that the power cuts can fail."""

from agentd.cli import main
from agentd.durable.log import Log

if __name__ == "__main__":
    Log.sync = lambda log: None
    main()
