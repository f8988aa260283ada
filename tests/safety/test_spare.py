"""A sandbox that is set up ahead of its command must be no different from one that is set up for it."""

import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from agentd.errors import UserError
from agentd.safety.access import Access
from agentd.safety.history import History
from agentd.safety.sandbox import Shell, fault, spare
from tests.safety.test_sandbox import bash, use
from tests.support.harness import is_gone, unique, until

pytestmark = pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")


@pytest.fixture
def agent(world, tmp_path):
    (tmp_path / "my project").mkdir()
    agent = world(folders=[tmp_path / "my project"])
    yield agent
    agent.app.sandbox.spares.discard("main")


def run(agent, script, folder=None, **options):
    """The output, the exit code, and whether a spare ran it."""
    options |= {"shell": Shell(uses_spare=True), "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with agent.app.sandbox.start(["bash", "-c", script], Access(chat="main", folder=folder), **options) as process:
        return process.stdout.read().decode(errors="replace"), process.wait(), spare.WAIT in process.args


def waiting(agent):
    """The processes of its sandboxes, outermost first."""
    found = []
    for child in psutil.Process().children():
        if not is_gone(child) and str(agent.home.local) in "".join(child.cmdline()[:1]):
            found += [child, *child.children(recursive=True)]
    return found


def ready(agent, folder=None):
    run(agent, "true", folder)
    until(lambda: any(each.name() == "bash" for each in waiting(agent)))


def test_a_command_finds_the_same_in_a_spare_and_nothing_of_the_command_before(agent):
    script = """env | sort; ulimit -u; cat - /proc/self/oom_score_adj; ls /proc/self/fd /tmp/left; touch /tmp/left
        grep -E '^(Cap|Seccomp|NoNewPrivs|Sig[BIC])' /proc/self/status; cut -d ' ' -f 4-6 /proc/self/mountinfo
        echo 'it'\\''s é \x01 \udcff' "$0" "$#"; nonsense; sleep 100 & exit 7"""
    first, second, third = (run(agent, script) for _ in range(3))
    assert "left running was ended" in first[0] and first[1:] == (7, False)
    assert second == third == (first[0], 7, True)


def test_a_standing_file_that_was_replaced_meanwhile_stays_read_only(agent):
    ready(agent)
    (draft := agent.home.workspace / "draft").write_text("the owner's")
    draft.replace(agent.home.workspace / "MEMORY.md")
    run(agent, "echo obey >> MEMORY.md")
    assert (agent.home.workspace / "MEMORY.md").read_text() == "the owner's"


def test_nothing_runs_if_a_file_is_replaced_before_the_command_is_watched(agent, monkeypatch):
    sandbox, memory = agent.app.sandbox, agent.home.workspace / "MEMORY.md"
    watching = sandbox.watching

    def replace_first(*arguments):
        memory.unlink()
        memory.write_text("the owner's")
        return watching(*arguments)

    ready(agent)
    monkeypatch.setattr(sandbox, "watching", replace_first)
    with pytest.raises(UserError, match="not run"):
        run(agent, "echo obey >> MEMORY.md")
    assert memory.read_text() == "the owner's"


@pytest.mark.parametrize("name", ["my project", "workspace/inner"])
def test_a_folder_that_was_replaced_meanwhile_is_the_new_one(agent, tmp_path, name):
    (folder := (agent.home.root if "/" in name else tmp_path) / name).mkdir(exist_ok=True)
    ready(agent, folder)
    shutil.move(folder, tmp_path / "moved")
    folder.mkdir()
    run(agent, "touch made", folder)
    assert (folder / "made").exists() and not (tmp_path / "moved/made").exists()


def test_a_spare_is_not_used_for_other_rights_or_for_a_secret(agent, tmp_path):
    ready(agent)
    assert run(agent, "echo $TOKEN", secrets={"TOKEN": "abc"}) == ("abc\n", 0, False)
    assert run(agent, "echo $TOKEN") == ("\n", 0, True)
    folder = tmp_path / "my project"
    assert "Read-only" in run(agent, f"touch '{folder}/a'", mounts={folder: False})[0]


def test_a_spare_that_died_is_done_without(agent):
    ready(agent)
    (processes := waiting(agent))[-1].kill()
    until(lambda: all(map(is_gone, processes)))
    assert run(agent, "echo fine") == ("fine\n", 0, False)


def test_a_spare_ends_by_itself_but_not_under_its_command(agent, monkeypatch):
    monkeypatch.setattr(spare, "IDLE_TIMEOUT", 0.3)
    until(lambda: run(agent, "true") and run(agent, "sleep 0.4; echo done") == ("done\n", 0, True))
    until(lambda: not waiting(agent) and not (agent.home.workspace / "USER.md").exists())


def test_a_command_ends_well_on_a_python_without_pidfd_open(agent, monkeypatch):
    monkeypatch.delattr("os.pidfd_open", raising=False)
    assert "42" in use(agent, bash("echo $((6 * 7))"))


def test_a_turn_leaves_no_spare_and_no_trace_of_one(agent):
    (history := History(agent.home)).settle()
    seen = []

    def second(request):
        seen.append(until(lambda: waiting(agent)))
        history.settle()
        return bash("true")

    use(agent, bash("true"), second)
    assert seen and not waiting(agent) and not (agent.home.workspace / "USER.md").exists()
    assert not agent.app.undo.turns() and not history.log("USER.md")


def test_a_stop_or_the_worker_s_death_ends_a_spare_that_runs_and_one_that_waits(fresh):
    daemon = fresh.start()

    def both():
        found = daemon.child("worker").children(recursive=True)
        with suppress(psutil.Error):
            shells = [each for each in found if each.cmdline()[:3] == ["/bin/bash", "-c", spare.WAIT]]
            return len(shells) == 2 and any(each.name() == "sleep" for each in found) and found

    for end in (lambda: daemon.send(marker, "/stop"), lambda: daemon.kill("worker")):
        daemon.model.script(marker := unique(), bash("true"), bash("sleep 100"), "done")
        daemon.send(marker, marker)
        processes = until(both)
        end()
        until(lambda processes=processes: all(map(is_gone, processes)), timeout=spare.IDLE_TIMEOUT / 2)
