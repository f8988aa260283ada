"""The owner's MCP servers. Only `connection` and `transports` import the SDK, and they are loaded on first use."""
