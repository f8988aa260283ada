"""What is done to the daemon. Most faults last a while, so they overlap."""

import os
import random
import shutil
import socket
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil

from benchmarks.chaos import clock, damage
from benchmarks.chaos.remotes import MODEL_FAULTS, STALL_SECONDS
from benchmarks.chaos.shop import chromiums
from benchmarks.chaos.world import LEASE, eventually
from tests.support.harness import is_gone

PROCESSES = ("gateway", "worker", "sidecar", "redis")
FILL = "fill disk"
SUSPEND, CLOCK_JUMP = "suspend", "clock jump"
DAMAGE, POWER_CUT = "damage log", "power cut"
BROWSER_FAULTS = KILL_CHROMIUM, KILL_IN_SUBMIT = "kill chromium", "kill worker in submit"
JUMP_SECONDS = 3 * 86400
MAX_ARMED = 6
# These can come between a platform's taking a message and the record of its confirmation.
CUT_SENDS = {"kill gateway", "pause gateway", "kill redis", "pause redis", "kill supervisor", "kill tree", FILL}
CUT_SENDS |= {"disconnect telegram", "disconnect slack", "disconnect discord", SUSPEND, DAMAGE, POWER_CUT}


class Faults:
    def __init__(self, world, work, seed):
        self.work = work
        self.damages, self.damages_reported = 0, 0
        self.world, self.daemon, self.chance = world, world.daemon, random.Random(seed)
        self.windows = []  # the name, start and end of each fault that is over
        self.chromiums, self.survivors = 0, []
        self._lasting = {}
        self.kinds = {  # each with its weight
            **{f"kill {name}": (8, partial(self._kill, name)) for name in PROCESSES},
            **{f"pause {name}": (3, partial(self._pause, name)) for name in PROCESSES},
            "kill sandbox": (2, self._kill_sandbox),
            KILL_CHROMIUM: (2, self._kill_chromium),
            KILL_IN_SUBMIT: (2, self._kill_in_submit),
            "kill supervisor": (1, partial(self._restart, whole_tree=False)),
            "kill tree": (1, partial(self._restart, whole_tree=True)),
            "pause supervisor": (1, partial(self._pause, "supervisor")),
            FILL: (3, self._fill),
            DAMAGE: (1, self._damage),
            POWER_CUT: (2, self._cut_power),
            "concurrent writers": (3, work.edit_together),
            SUSPEND: (2, self._suspend),
            **({CLOCK_JUMP: (2, self._jump)} if clock.LIBRARY else {}),
            **{name: (5, partial(world.model.armed.append, name)) for name in MODEL_FAULTS},
        }
        for name, platform in world.platforms.items():
            for fault in ("fail", "throttle", "stall", "cut"):
                self.kinds[f"{fault} {name}"] = 2, partial(platform.armed.append, fault)
            self.kinds[f"disconnect {name}"] = 1, partial(self._disconnect, platform)

    def plan(self, count, names):
        """Each kind once, then by weight."""
        first = self.chance.sample(names, len(names))
        return (first + self.chance.choices(names, [self.kinds[name][0] for name in names], k=count))[:count]

    def strike(self, name):
        """A fault that lasts returns its length and its undoing."""
        if name in self._lasting:
            self._lasting[name].join()
        # On a slow machine the faults wait for the work, so that each has something to break.
        eventually(lambda: self.armed() < MAX_ARMED, 20)
        started = time.time()
        seconds, undo = self.kinds[name][1]() or (0, lambda: None)

        def end():
            with suppress(psutil.NoSuchProcess):
                undo()
            self.windows.append((name, started, time.time()))

        self._lasting[name] = threading.Timer(seconds, end)
        self._lasting[name].start()
        time.sleep(self.chance.random() * 0.3)

    def wait(self):
        for timer in self._lasting.values():
            timer.join()

    def armed(self):
        """How many faults still wait for a call."""
        return sum(len(remote.armed) for remote in (self.world.model, *self.world.platforms.values()))

    def _kill(self, name):
        def kill():
            with self._ending_chromium(process := self.daemon.child(name)):
                process.kill()

        self._when_there(kill)
        self._let_work_resume()

    @contextmanager
    def _ending_chromium(self, parent):
        running = chromiums(parent)
        yield
        eventually(lambda: all(map(is_gone, running)), 20)
        self.chromiums += len(running)
        self.survivors += [process for process in running if not is_gone(process)]

    def _kill_in_submit(self):
        self.world.shop.paying.wait(30)
        self._kill("worker")

    def _kill_chromium(self):
        """Any one of its processes, if possible during a submit."""
        self.world.shop.paying.wait(30)
        if running := chromiums(self.daemon.process):
            with suppress(psutil.NoSuchProcess):
                running[int(self.chance.random() * len(running))].kill()

    def _pause(self, name):
        def suspend():
            process = psutil.Process(self.daemon.process.pid) if name == "supervisor" else self.daemon.child(name)
            process.suspend()
            return process

        return LEASE + 0.5, self._when_there(suspend).resume

    def _suspend(self):
        """As when a laptop's lid is closed: everything stops for longer than a lease, and wakes in any order."""
        self.wait()
        self._let_work_resume()
        supervisor = psutil.Process(self.daemon.process.pid)
        processes = [supervisor, *supervisor.children(recursive=True)]
        self.chance.shuffle(processes)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        time.sleep(LEASE * 2)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def _jump(self):
        """The clock is days ahead for a while, and is then corrected."""
        self._let_work_resume(5)
        self.world.clock.set(JUMP_SECONDS)
        return 4, partial(self.world.clock.set, 0)

    def _kill_sandbox(self):
        """One command or function, as the kernel does when memory runs out."""

        def kill():
            for process in self.daemon.child(self.chance.choice(["worker", "sidecar"])).children():
                if process.name() == "bwrap":
                    return process.kill()
            raise psutil.NoSuchProcess(0)

        self._when_there(kill)

    def _when_there(self, action):
        """A process can die of another fault just as its turn comes."""
        for _ in range(1200):
            with suppress(psutil.NoSuchProcess):
                return action()
            time.sleep(0.05)
        raise TimeoutError("The process to strike did not come back.")

    def _restart(self, whole_tree):
        """As a service manager would, once there is room on the disk."""
        if whole_tree:
            self.daemon.kill("tree")
        else:
            with self._ending_chromium(self.daemon.process):
                self.daemon.process.kill()
                self.daemon.process.wait()
        self.wait()
        eventually(lambda: not self.world.orphans(), 5)
        self.world.launch()
        self._let_work_resume(30)

    def _cut_power(self):
        """What it takes was never synced, so it must not be reported as damage either."""
        self.wait()
        self._let_work_resume(5)
        self.daemon.kill("tree")
        eventually(lambda: not self.world.orphans(), 5)
        self.world.disk.cut(self.chance)
        self.world.launch()
        assert eventually(self.daemon.healthy, 60), "it did not start after a power cut"
        assert not list(self.daemon.home.local.glob("damaged-*")), "it took a power cut for damage"
        self._let_work_resume(30)

    def _damage(self):
        """The owner reads `status`, and releases what was held."""
        self.wait()
        self.daemon.kill("tree")
        eventually(lambda: not self.world.orphans(), 5)
        copies = set(self.daemon.home.local.glob("damaged-*"))
        is_damaged = damage.flip_bit(self.daemon.home, self.chance)
        self.world.disk.settle()
        self.world.launch()
        assert eventually(self.daemon.healthy, 60), "it did not start on a damaged log"
        problems = str(self.work.http("GET", "/api/status")["problems"])
        self.damages += is_damaged
        for copy in set(self.daemon.home.local.glob("damaged-*")) - copies:
            self.damages_reported += copy.name in problems
            shutil.rmtree(copy)  # the disk is small
        # A held turn may give way to a new message while the others are being released.
        assert eventually(lambda: self.daemon.cli("held", "release", "--all").returncode == 0, 60)
        self._let_work_resume(30)

    def _let_work_resume(self, seconds=1.5):
        """Or the next faults would strike a daemon with nothing in hand."""
        before = len(self.world.model.requests)
        eventually(lambda: len(self.world.model.requests) > before + 2, seconds)

    def _fill(self):
        self._let_work_resume(5)
        ballast, size = self.daemon.home.root / "ballast", 0
        with ballast.open("wb") as file:
            for bits in range(28, 11, -1):
                with suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), size, 2**bits)
                        size += 2**bits
        return STALL_SECONDS, ballast.unlink

    def _disconnect(self, platform):
        for connection in list(platform.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
