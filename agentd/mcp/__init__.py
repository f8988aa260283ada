"""The owner's MCP servers. Only `connection`, `oauth` and `transports` import the SDK, and they are loaded on first use."""
