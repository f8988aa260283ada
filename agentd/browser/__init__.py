"""A browser that the agent drives: Chromium and Playwright in a sandbox, one for each conversation."""
