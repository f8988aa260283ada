"""Instructions that the agent reads on demand."""
