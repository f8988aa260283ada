"""The `browser` tool beside Playwright MCP."""
