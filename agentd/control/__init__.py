"""Running agentd from a chat: looking things up, changing settings, storing secrets, and the welcome."""
