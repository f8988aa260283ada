"""What the agent knows, as plain files: daily logs, MEMORY.md, skills, and the search over them."""
