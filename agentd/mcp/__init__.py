"""The owner's MCP servers. Only `connection` and `transports` import the SDK, and they load on first use."""
