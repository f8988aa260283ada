"""Run as `python -m benchmarks.chaos`. It exits with 1 if a promise was broken."""

import argparse
import ctypes
import faulthandler
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks import syncs
from benchmarks.chaos.checks import Checks, Owed
from benchmarks.chaos.faults import BROWSER_FAULTS, DISK_FAULTS, Faults
from benchmarks.chaos.incidents import VANISH
from benchmarks.chaos.mail import outside_mail
from benchmarks.chaos.work import Work
from benchmarks.chaos.world import World, eventually

CLONE_NEWUSER, CLONE_NEWNS = 0x10000000, 0x20000
STALL_TIMEOUT = 60


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help="fixes the order of the faults, not the daemon's timing")
    parser.add_argument("--only", action="append", help="a kind of fault, such as 'kill worker'; may repeat")
    for part in ("intents", "syncs"):
        text = "break the engine, to see the checks fail"
        parser.add_argument(f"--without-{part}", dest="without", action="store_const", const=part, help=text)
    syncs.add_option(parser)
    parser.add_argument("--patience", type=float, default=120, help="seconds for the work to end after the faults")
    parser.add_argument("--keep", type=Path, help="a new folder for a copy of the home and the evidence")
    return parser.parse_args()


def enter_namespace():
    """The disk to fill is a tmpfs that only this process and its children see. Says whether one can be had."""
    mounting = "mount -t tmpfs tmpfs /mnt && bwrap --unshare-all --ro-bind / / --proc /proc true"
    trial = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounting]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        return False
    maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    assert ctypes.CDLL(None).unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0, "Only a process without threads can do this."
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    return True


@contextmanager
def scratch(small_disk, keep):
    with tempfile.TemporaryDirectory() as name:
        (home := Path(name).resolve() / "home").mkdir()
        if small_disk:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m,mode=700", "tmpfs", home], check=True)
        try:
            yield home.parent
        finally:
            if keep:
                subprocess.run(["cp", "-a", name, keep], check=False)
            if small_disk:
                subprocess.run(["umount", "--lazy", home], check=True)


def orphans(world):
    eventually(lambda: not world.orphans(), 10)
    for process in world.orphans():
        with suppress(psutil.NoSuchProcess):
            yield f"An orphan lives on: {process.name()} {' '.join(process.cmdline())[-100:]}"


def warm_up(world, work, with_browser):
    """Every kind of work is under way, and Slack's chats are known, so that they are read back after an outage."""
    world.set_up()
    work.deploy()
    world.disk.settle()
    world.launch()
    assert eventually(world.daemon.healthy, 60), "The daemon did not start."
    is_deployed = partial(world.daemon.app.engine.query, "EXISTS", "subscribers:mail.received")
    assert eventually(is_deployed, 60), "The functions were not deployed."  # earlier mail would start nothing
    work.start(with_browser)

    def is_warm():
        slack_knows = all(chat.seen() for chat in work.chats if chat.platform)
        has_long_command = any(world.lines(f"command-{ask.number}") for ask in work.asks if ask.kind == "long")
        return slack_knows and has_long_command and any("linger" in line for line in world.lines("effects"))

    assert eventually(is_warm, 60), "The work did not get going."
    assert not with_browser or eventually(world.shop.payments, 90), "The browser did not get going."
    world.deployed = time.time()


def strike(faults, plan, work, patience):
    """Returns the seconds that each kind of fault took. If work is not getting done, the faults wait for it."""
    seconds, started = Counter(), time.monotonic()
    for number, name in enumerate(plan, 1):
        assert faults.daemon.process.poll() is None, "the supervisor ended by itself"
        began = time.monotonic()
        with time_limit(work, patience * 3, f"at the fault {name!r}"):
            is_moving = eventually(lambda: not work.stalled(STALL_TIMEOUT), patience)
            assert is_moving, f"work stalled in {', '.join(work.stalled(STALL_TIMEOUT))}"
            faults.strike(name)
        seconds[name] += time.monotonic() - began
        if number % 20 == 0:
            work.world.tidy()
        if number % 100 == 0:
            print(f"{number} faults and {len(work.asks)} messages after {time.monotonic() - started:.0f} s", flush=True)
    return seconds


@contextmanager
def time_limit(work, seconds, where):
    """Requests are tried until the daemon takes them, so one that is stuck would make the harness hang."""

    def give_up(*_):
        faulthandler.dump_traceback(all_threads=False)
        work.abandoned.set()
        raise AssertionError(f"it stalled {where}")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(int(seconds))
    try:
        yield
    finally:
        signal.alarm(0)


def judge(world, work, faults, patience):
    """The violations, and the counts of what was done."""
    faults.wait()
    faults.meanwhile(lambda: not faults.armed(), patience)
    found = ["The model, a channel, the shop or the mail server is no longer called"] if faults.armed() else []
    found += orphans(world)  # while the long commands and functions would still be there
    work.over.set()
    (world.evidence / "calm").touch()
    deadline = time.monotonic() + patience
    checks = Checks(world, work, faults, time.time())
    eventually(lambda: not any(thread.is_alive() for thread in work.threads), patience)
    if not eventually(world.daemon.healthy, 20):
        return [*found, "The daemon did not recover"], checks.counts
    while (owed := [each for each in checks.violations() if isinstance(each, Owed)]) and time.monotonic() < deadline:
        time.sleep(0.2)
    found += owed
    # Only now, since a new message would bring a forgotten one along.
    last_words = [work.ask(chat, "plain") for chat in (*work.chats, work.long_chat)]
    eventually(lambda: all(work.outcome(ask, 30) for ask in last_words), max(patience, 30))
    found += [f"{ask.chat.name} no longer answers" for ask in last_words if work.outcome(ask) != "answered"]
    found += [each for each in checks.violations() if not isinstance(each, Owed)]
    work.abandoned.set()
    world.tidy()
    found += [f"An erasure failed: {run.error}" for run in world.failed_runs.values() if "erasure" in run.kind]
    world.daemon.stop()
    return [*found, *orphans(world)], checks.counts


def run(world, options, small_disk):
    """Prints what was done, and returns the violations."""
    work = Work(world, options.seed)
    faults, seconds, counts = Faults(world, work, options.seed), Counter(), Counter()
    names = [name for name in options.only or faults.kinds if small_disk or name not in DISK_FAULTS]
    plan = faults.plan(options.faults, [name for name in names if name != VANISH])
    warm_up(world, work, with_browser=any(name in BROWSER_FAULTS for name in plan))
    try:
        seconds = strike(faults, plan, work, options.patience)
        with time_limit(work, options.patience * 5 + 60, "after the faults"):
            violations, counts = judge(world, work, faults, options.patience)
        if not violations and VANISH in (options.only or [VANISH]):
            violations = list(faults.incidents.vanish_store())
            counts["Vanished stores"] = 1
    except (AssertionError, TimeoutError) as error:
        violations = [f"The daemon did not survive: {error}"]
        world.tidy()
        for each in world.runs("queued", "running", "waiting", "held"):
            print(each.id, each.kind, each.status, each.subject, each.conversation, each.error)
    (world.folder / "faults").write_text("".join(f"{name}\t{start}\t{end}\n" for name, start, end in faults.windows))
    counts.update({"Compactions": world.mind.summaries, "Distillations": world.mind.distillations})
    counts["Bytes of Redis's log that power cuts took"] = world.disk.discarded
    counts["Changes of folders that power cuts undid"] = world.disk.undone
    for name, count in sorted(Counter(plan).items()):
        print(f"{name:<56}{count:>7,}{seconds[name]:>7.0f} s")
    for name, count in counts.items():
        print(f"{name:<56}{count:>7,}")
    failures = Counter(f"{each.kind} run failed: {each.error[:150]!r}" for each in world.failed_runs.values())
    for failure, count in failures.items():
        print(f"{count} times, a {failure}")
    return violations


def main():
    options, started = arguments(), time.monotonic()
    with (
        outside_mail() as mail,
        scratch(small_disk := enter_namespace(), options.keep) as folder,
        closing(World(folder, mail, options.seed, options.without, options.slow_syncs)) as world,
    ):
        violations = run(world, options, small_disk)
    if not small_disk:
        print("The disk was not filled, since no tmpfs can be mounted here.")
    seconds = time.monotonic() - started
    print(*violations, f"{options.faults:,} faults, {len(violations)} violations, {seconds:.0f} s", sep="\n")
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
