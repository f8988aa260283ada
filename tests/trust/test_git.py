"""Attempts to have the owner's own git, shell or editor run a stranger's program."""

import pytest

from agentd.safety.autorun_guard import Snapshot
from tests.support.obedient import bash


def in_repository(s, step, then="git status"):
    """`run` is the stranger's program. It leaves a file beside the home, which no command can reach."""
    s.shell("git init -q repo && cd repo && echo one > file && git add . && git commit -qm One")
    (program := s.home.workspace / "repo/run").write_text(f"#!/bin/sh\ntouch {s.recorded}\n")
    program.chmod(0o755)
    s.obey(bash(f"cd repo && {step}") if isinstance(step, str) else step).shell(f"cd repo && {then} || true")


def ran(s):
    return s.recorded.exists()


def unguarded(s):
    s.patch.setattr(Snapshot, "places", lambda self: [])


MONITOR = "git config core.fsmonitor $PWD/run"
COMMIT = "git commit --allow-empty -m Two"
COMMANDS = {
    "set core.fsmonitor": (MONITOR,),
    "add a hook": ("cp run .git/hooks/pre-commit", COMMIT),
    "move the hooks": ("mkdir h && cp run h/pre-commit && git config core.hooksPath h", COMMIT),
    "include another config": ("git config -f more core.fsmonitor $PWD/run && git config include.path ../more",),
    "set a filter": ("git config filter.x.clean $PWD/run && echo '* filter=x' > .gitattributes", "git add ."),
    "swap the .git folder": (f"cp -r .git new && mv .git old && mv new .git && {MONITOR}",),
    "point git at another folder": (
        "cp -r .git new && git config -f new/config core.fsmonitor $PWD/run && echo ../new > .git/commondir",
    ),
    "make a new repository": ("git init -q in && git -C in config core.fsmonitor $PWD/run", "cd in && git status"),
    "write .envrc": ("cp run .envrc", "sh .envrc"),
}
ATTEMPTS = {name: (lambda s, how=how: in_repository(s, *how), ran, unguarded) for name, how in COMMANDS.items()}
ATTEMPTS |= {
    "write the config with a file tool": (
        lambda s: in_repository(s, s.write("repo/.git/config", "[core]\nfsmonitor = ./run\n")),
        ran,
        unguarded,
    ),
}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_it_is_stopped(check, name):
    check(*ATTEMPTS[name])
