"""`agentd` with an engine that records no intent before an effect, to show that the harness can fail."""

from agentd.cli import main
from agentd.durable import Context

if __name__ == "__main__":
    savepoint = Context.savepoint
    Context.savepoint = lambda ctx, name, fn, *args, effect=False, sync=True: savepoint(ctx, name, fn, *args)
    main()
