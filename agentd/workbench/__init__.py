"""The agent's tools for files, commands and the web."""
