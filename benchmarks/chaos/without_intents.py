"""`agentd` with an engine that records no intent before an effect, to show that the harness can fail."""

from agentd.cli import main
from agentd.durable import Context

if __name__ == "__main__":
    step = Context.step
    Context.step = lambda ctx, name, fn, *args, effect=False: step(ctx, name, fn, *args)
    main()
