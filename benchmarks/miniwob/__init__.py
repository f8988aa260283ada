"""MiniWoB++ tasks, solved from what the `browser` tool returns."""
