"""Reads a password without showing it."""

import sys

import typer

from agentd.errors import UserError


def read_hidden(what: str, hint: str = "hidden") -> str:
    """One line, typed at a prompt or piped in."""
    if sys.stdin.isatty():
        value = str(typer.prompt(f"{what} ({hint})", "", hide_input=True, show_default=False, err=True))
    else:
        value = sys.stdin.buffer.readline().decode("utf-8-sig", errors="replace")
    value = value.strip()
    if not value or not value.isprintable():
        raise UserError(f"No {what.lower()} was given. Type it at the prompt, or pipe it in as one line.")
    return value
