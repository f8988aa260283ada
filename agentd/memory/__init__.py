"""What the agent knows, as plain files: daily logs, MEMORY.md, and the search over them and past conversations."""
