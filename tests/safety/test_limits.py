"""What one command, function or file can take of the machine. Every test uses small limits and bounded loops."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from agentd.channels import voice
from agentd.errors import UserError
from agentd.safety.access import Access
from agentd.safety.sandbox import bwrap_args, fault
from agentd.safety.sandbox.watchdog import ProcessTable, Watch, Watchdog
from agentd.storage.config import Limits
from agentd.storage.home import Home
from tests.support.functions import Bench
from tests.support.harness import AGENTD, Daemon, until
from tests.support.inline import Inline
from tests.support.scripted.model import call

pytestmark = pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
MB = 2**20
FILL = "for n in $(seq 100); do head -c 2M /dev/zero >> big.log; sleep 0.01; done; echo all written"
HOLD_50_MB = """python3 -c 'import time; held = b"x" * 50_000_000; time.sleep(30)'"""


def bash(command, **options):
    return call("bash", command=command, **options)


@pytest.fixture
def inline(world):
    return lambda **settings: Inline(world(**settings))


@pytest.fixture
def short_of_space(inline, tmp_path):
    """All of the free space is in the reserve."""
    return inline(limits={"disk_reserve_mb": shutil.disk_usage(tmp_path).total // MB})


def test_a_command_that_fills_the_disk_is_stopped_and_the_owner_is_still_heard(tmp_path):
    (small := tmp_path / "small").mkdir()
    small_disk = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--size", str(150 * MB), "--tmpfs", small]
    with closing(Daemon(small)) as daemon:
        daemon.process = subprocess.Popen([*small_disk, AGENTD, "run"], env=daemon.env, stderr=subprocess.DEVNULL)
        (supervisor,) = until(psutil.Process(daemon.process.pid).children)
        daemon.home = Home(Path(f"/proc/{supervisor.pid}/root{small}/home"))
        until(daemon.healthy)
        daemon.model.script("fill", bash(FILL), bash("touch waiting; sleep 100"))
        daemon.send("main", "fill")
        daemon.heard("main", "I stopped a command because it was filling the disk")
        until((daemon.workspace / "waiting").exists)
        assert "stopped because it was filling the disk" in daemon.model.seen("fill")[-1].results[-1].text
        assert shutil.disk_usage(daemon.workspace).free > 10 * MB and daemon.healthy()
        assert "Stopped" in daemon.command("main", "/stop")
        assert daemon.use(bash("rm big.log && echo gone")).text == "gone\n"
        supervisor.terminate()
        daemon.process.wait()


@pytest.mark.parametrize(
    "allocate",
    [
        "fallocate -l 1M big$n",
        "fallocate --keep-size -l 1M big$n",
        "fallocate --zero-range -l 1M big$n",
        """python3 -c 'import fcntl, struct; fcntl.ioctl(1, 0x40305828, struct.pack("8xqq24x", 0, 2**20))' > big$n""",
    ],
)
def test_space_cannot_be_taken_without_writing(inline, allocate):
    agent = inline()
    assert "supported" in agent.use(bash(f"for n in 1 2; do touch big$n; {allocate}; done")).text
    assert [file.stat().st_blocks for file in agent.workspace.glob("big*")] == [0, 0]


def test_programs_that_preallocate_write_instead(inline):
    command = "fallocate --posix -l 1M a && cp a b && fallocate --punch-hole -l 1M b && stat -c %s a b"
    assert inline().use(bash(command)).text.split() == [str(MB)] * 2


def test_without_a_sandbox_one_allocation_cannot_take_the_reserve(inline, monkeypatch):
    agent = inline(sandbox="off")
    usage = shutil.disk_usage(agent.app.home.root)._replace(total=100 * MB, free=40 * MB)  # 20 MB are the reserve
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "would have filled the disk" in agent.use(bash("fallocate -l 39M big")).text
    assert agent.use(bash("fallocate -l 15M fits && stat -c %s big fits")).text.split() == ["0", str(15 * MB)]


def test_a_function_that_fills_the_disk_fails_and_is_not_retried(short_of_space):
    bench = Bench(short_of_space)
    name = bench.define(f"os.system({FILL!r})")
    report = bench.run(name)
    assert report.status == "failed" and "filling the disk" in str(report.error)
    short_of_space.heard("main", f"I stopped the function {name}")


def test_only_the_writer_is_stopped_and_cleaning_up_works(short_of_space):
    sandbox, pipes = short_of_space.app.sandbox, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with sandbox.start(["cat"], Access(chat="main"), **pipes) as bystander:
        with sandbox.start(["bash", "-c", FILL], Access(chat="main")) as writer:
            assert writer.wait() and "filling the disk" in writer.stop_reason
        assert bystander.communicate(b"alive")[0] == b"alive"
    short_of_space.model.script("Clean up", bash("rm big.log && echo gone > note"), "done")
    for text in ("Clean up", "/approve"):  # it asks if there is no room for a copy to undo from
        short_of_space.command("main", text)
        short_of_space.settle()
    assert (short_of_space.workspace / "note").read_text() == "gone\n"


def test_a_command_that_writes_little_is_spared_when_another_program_fills_the_disk(tmp_path):
    with subprocess.Popen(
        ["sh", "-c", "echo some output; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        watch = Watch(process.pid, process.kill, free={tmp_path: 0})
        Watchdog(Limits())._enforce(watch, ProcessTable.read(), reserve_lost=500 * MB)
    assert watch.reserve_used > 0
    assert not watch.reason


@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_memory_is_counted_over_all_processes_of_a_command(inline, sandbox):
    agent = inline(limits={"memory_mb": 128}, sandbox=sandbox)
    result = agent.use(bash(f"for n in 1 2 3 4; do {HOLD_50_MB} & done; wait"))
    assert "more than 128 MB of memory (`limits.memory_mb`)" in result.text


def test_transcription_has_a_memory_limit(tmp_path, monkeypatch):
    (tmp_path / "faster_whisper.py").write_text("samples = bytearray(400 * 2**20)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(voice, "MAX_MEMORY_MB", 200)
    with pytest.raises(UserError, match="ran out of memory"):
        voice.transcribe("base", b"")


def test_processes_are_limited(inline):
    result = inline(limits={"processes": 20}).use(bash("for n in $(seq 60); do sleep 30 & done; wait"))
    assert "more than 20 processes" in result.text


def test_ram_disks_are_bounded(inline):
    if not bwrap_args._has_size_option():
        pytest.skip("With this bubblewrap, only the limit on memory bounds them")
    result = inline(limits={"memory_mb": 64}).use(bash("df --output=size -BM / /tmp /dev/shm; touch /dev/big"))
    assert result.text.split()[1:4] == ["32M"] * 3 and "Read-only" in result.text


def test_ram_disks_count_as_memory(inline):
    command = f"head -c 30M /dev/zero | tee /tmp/a > /dev/shm/b; {HOLD_50_MB}"
    assert "MB of memory" in inline(limits={"memory_mb": 100}).use(bash(command)).text


@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_the_kernel_kills_a_command_before_the_daemon(inline, sandbox):
    assert inline(sandbox=sandbox).use(bash("cat /proc/self/oom_score_adj")).text == "1000\n"


@pytest.mark.parametrize(
    "command",
    [
        "node -e 'new WebAssembly.Memory({initial: 1}); console.log(42)'",
        "python3 -c 'import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-40, 2])))'",
        "java -Xmx8g -version 2> /dev/null && echo 42",
    ],
)
def test_programs_that_reserve_much_memory_pass_the_defaults(inline, command):
    if not shutil.which(command.split()[0], path="/usr/bin"):
        pytest.skip("not installed")
    assert inline().use(bash(command)).text == "42\n"
