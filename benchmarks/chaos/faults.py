"""What is done to the daemon. Most faults last a while, so they overlap."""

import os
import random
import shutil
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import psutil

from agentd.errors import UserError
from agentd.storage import disk
from benchmarks.chaos import damage
from benchmarks.chaos.incidents import EMPTY_TOKEN, OVERFILL, Incidents
from benchmarks.chaos.remotes import MODEL_FAULTS, STALL_SECONDS
from benchmarks.chaos.shop import chromiums
from benchmarks.chaos.world import LEASE, eventually
from tests.support.harness import is_gone

PROCESSES = ("gateway", "worker", "sidecar", "redis")
DISK_FAULTS = FILL, FLOOD = "fill disk", "runaway writer"
SUSPEND, CLOCK_JUMP = "suspend", "clock jump"
DAMAGE, POWER_CUT = "damage log", "power cut"
BROWSER_FAULTS = KILL_CHROMIUM, KILL_IN_SUBMIT = "kill chromium", "kill worker in submit"
KILL_IN_REWRITE = "kill redis in rewrite"
JUMP_SECONDS = 3 * 86400
MAX_ARMED, MAX_AIMED = 6, 4
SPOIL = "spoil secrets"
# These can come between a platform's taking a message and the record of its confirmation.
CUT_SENDS = {"kill gateway", "pause gateway", "kill redis", "pause redis", "kill supervisor", "kill tree", FILL}
CUT_SENDS |= {"disconnect telegram", "disconnect slack", "disconnect discord", SUSPEND, DAMAGE, POWER_CUT}
CUT_SENDS |= {KILL_IN_REWRITE, FLOOD, EMPTY_TOKEN}


class Faults:
    def __init__(self, world, work, seed):
        self.work = work
        self.damages, self.damages_reported = 0, 0
        self.world, self.daemon, self.chance = world, world.daemon, random.Random(seed)
        self.windows = []  # the name, start and end of each fault that is over
        self.chromiums, self.survivors = 0, []
        self._aimed = []  # the faults that wait for a submit or a send, each with its test for that
        self._lasting = {}
        self.incidents = Incidents(self)
        self.kinds = {  # each with its weight
            **{f"kill {name}": (8, partial(self.kill, name)) for name in PROCESSES},
            **{f"pause {name}": (3, partial(self._pause, name)) for name in PROCESSES},
            "kill sandbox": (2, self._kill_sandbox),
            KILL_CHROMIUM: (2, partial(self._aim, world.shop.paying.is_set, self._kill_chromium)),
            KILL_IN_SUBMIT: (1, partial(self._aim, world.shop.paying.is_set, self._kill_worker)),
            "kill worker in send": (1, partial(self._aim, world.mail.is_sending, self._kill_worker)),
            "kill imap": (2, world.mail.restart_imap),
            "cut smtp": (1, world.mail.cut_next_send),
            KILL_IN_REWRITE: (1, self._kill_in_rewrite),
            "kill supervisor": (1, partial(self._restart, whole_tree=False)),
            "kill tree": (1, partial(self._restart, whole_tree=True)),
            "pause supervisor": (1, partial(self._pause, "supervisor")),
            FILL: (3, self._fill),
            FLOOD: (1, self._flood),
            SPOIL: (1, self._spoil_secrets),
            "stall requests": (1, self._stall_requests),
            DAMAGE: (1, self._damage),
            POWER_CUT: (2, self._cut_power),
            "concurrent writers": (3, work.edit_together),
            SUSPEND: (2, self._suspend),
            CLOCK_JUMP: (2, self._jump),
            **self.incidents.kinds,
            **{name: (5, partial(world.model.armed.append, name)) for name in MODEL_FAULTS},
        }
        for name, platform in world.platforms.items():
            for fault in ("fail", "throttle", "stall", "cut"):
                self.kinds[f"{fault} {name}"] = 2, partial(platform.armed.append, fault)
            self.kinds[f"disconnect {name}"] = 1, partial(self._disconnect, platform)

    def plan(self, count, names):
        """Each kind once, then by weight."""
        if not names:
            return []
        first = self.chance.sample(names, len(names))
        return (first + self.chance.choices(names, [self.kinds[name][0] for name in names], k=count))[:count]

    def strike(self, name):
        """A fault that lasts returns its length and its undoing."""
        self.wait(name)
        # On a slow machine the faults wait for the work, so that each has something to break.
        self.meanwhile(lambda: self.armed() - len(self._aimed) < MAX_ARMED and len(self._aimed) < MAX_AIMED, 20)
        started, armed = time.time(), self.armed()
        seconds, undo = self.kinds[name][1]() or (0, lambda: None)

        def end():
            with suppress(psutil.NoSuchProcess):
                undo()
            self.windows.append((name, started, time.time()))

        self._lasting[name] = threading.Timer(seconds, end)
        self._lasting[name].daemon = True
        self._lasting[name].start()
        pause = self.chance.random() * 0.3
        if self.armed() <= armed:  # one that waits for a call strikes at a moment of its own
            self.meanwhile(lambda: False, pause)

    def wait(self, *names):
        """Until these faults are over, or else all."""
        for name, timer in self._lasting.items():
            if name in names or not names:
                timer.join()

    def wait_for_files(self):
        """Until no fault changes the home's files."""
        self.wait(FILL, FLOOD, SPOIL, OVERFILL)

    def armed(self):
        """How many faults still wait for a call, a submit or a send."""
        remotes = self.world.model, *self.world.platforms.values()
        return len(self._aimed) + sum(len(remote.armed) for remote in remotes)

    def meanwhile(self, condition, seconds):
        """Waits for the condition, and strikes with each aimed fault whose moment comes."""

        def look():
            if due := next((aimed for aimed in self._aimed if aimed[0]()), None):
                self._aimed.remove(due)
                due[1]()
            return condition()

        return eventually(look, seconds)

    def _aim(self, is_due, strike):
        self._aimed.append((is_due, strike))

    def kill(self, name):
        self.when_there(partial(self._kill_now, name))
        self._let_work_resume()

    def _kill_now(self, name):
        with self._ending_chromium(process := self.daemon.child(name)):
            process.kill()

    @contextmanager
    def _ending_chromium(self, parent):
        running = chromiums(parent)
        yield
        eventually(lambda: all(map(is_gone, running)), 20)
        self.chromiums += len(running)
        self.survivors += [process for process in running if not is_gone(process)]

    def _kill_worker(self):
        self.when_there(partial(self._kill_now, "worker"))

    def _kill_in_rewrite(self):
        with suppress(UserError), self.world.redis() as redis:
            redis.bgrewriteaof()
        time.sleep(self.chance.random() * 0.2)
        self.kill("redis")

    def _kill_chromium(self):
        """Any one of its processes."""
        if running := chromiums(self.daemon.process):
            with suppress(psutil.NoSuchProcess):
                running[int(self.chance.random() * len(running))].kill()

    def _pause(self, name):
        def suspend():
            process = psutil.Process(self.daemon.process.pid) if name == "supervisor" else self.daemon.child(name)
            process.suspend()
            return process

        return LEASE + 0.5, self.when_there(suspend).resume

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
        time.sleep(LEASE + 1)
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

        self.when_there(kill)

    def when_there(self, action):
        """A process can die of another fault just as its turn comes."""
        for _ in range(1200):
            with suppress(psutil.NoSuchProcess):
                return action()
            time.sleep(0.05)
        raise TimeoutError("The process to strike did not come back.")

    def _restart(self, whole_tree):
        """As a service manager would, once there is room on the disk."""
        self.wait(FLOOD)
        if whole_tree:
            self.daemon.kill("tree")
        else:
            with self._ending_chromium(self.daemon.process):
                self.daemon.process.kill()
                self.daemon.process.wait()
        self.wait(FILL)
        eventually(lambda: not self.world.orphans(), 5)
        self.world.launch()
        self._let_work_resume(30)

    def _cut_power(self):
        """What it takes was never synced, so it must not be reported as damage either."""
        self.wait_for_files()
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
        self.wait_for_files()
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
        self.meanwhile(lambda: len(self.world.model.requests) > before + 2, seconds)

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

    def _flood(self):
        """A command writes without end. The owner deletes its file once it has been stopped."""
        ask, file = self.work.ask(self.work.errands["flood"], "flood"), self.daemon.workspace / "flood.log"

        def has_filled_disk():
            """As it can while the worker, which watches it, is paused."""
            return file.exists() and disk.fault(self.daemon.home)

        def clean_up():
            eventually(lambda: ask.number in self.world.mind.results or has_filled_disk(), 120)
            file.unlink(missing_ok=True)

        return 0, clean_up

    def _spoil_secrets(self):
        """A stray comma, in the file that holds the passwords for mail and the calendar."""
        save, good = partial(self.world.disk.save, self.daemon.home.secrets), self.daemon.home.secrets.read_bytes()
        save(good.replace(b"{", b"{,", 1))
        return 3, partial(eventually, lambda: save(good), 60)

    def _stall_requests(self):
        """Clients without a token begin requests, and never finish them."""
        stack = ExitStack()
        with suppress(OSError):
            for _ in range(50):
                client = stack.enter_context(closing(self.daemon.connect()))
                client.timeout = 1
                client.request("POST", "/hooks/order", bytes(20_000), {"Content-Length": "900000"})
        return 3, stack.close

    def _disconnect(self, platform):
        for connection in list(platform.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
