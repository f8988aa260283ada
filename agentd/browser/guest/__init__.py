"""What runs inside the sandbox, next to Chromium. It imports nothing from the rest of agentd."""
