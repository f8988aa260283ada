"""The owner's MCP servers. Only `connection`, `oauth` and `transports` import the SDK, on first use."""
