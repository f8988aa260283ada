"""agentd beside nanobot, Hermes Agent and DBOS, on the same scripted services in one run."""
