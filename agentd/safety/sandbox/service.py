"""Starts every process that the model wrote or chose."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentd.durable import Context
from agentd.errors import UserError
from agentd.safety.access import Access, Permission
from agentd.safety.addresses import covers
from agentd.safety.autorun_guard import AutorunGuard, Mounting
from agentd.safety.boundary import Boundary, Right
from agentd.safety.policy import Policy
from agentd.safety.sandbox import bwrap_args, homes, launch, localhost, orphans, reaper, seccomp
from agentd.safety.sandbox.etc import Etc
from agentd.safety.sandbox.installs import prepare_installers
from agentd.safety.sandbox.plan import Plan
from agentd.safety.sandbox.process import Process
from agentd.safety.sandbox.proxy import Proxy
from agentd.safety.sandbox.spare import Setup, Spares
from agentd.safety.sandbox.standing import StandingGuard
from agentd.safety.sandbox.watchdog import Watch, Watchdog
from agentd.storage.network import CA_VARIABLES, ca_bundle, proxy_variables

# A sandbox holds real paths only, and uv installs Python behind a symlink.
PYTHON = os.path.realpath(vars(sys)["_base_executable"])
OWN_ENVIRONMENT = f"{sys.prefix}/bin" if sys.prefix != sys.base_prefix else None
LAUNCH = [PYTHON, "-IS", os.path.realpath(launch.__file__)]
REAPER = [PYTHON, "-IS", reaper.__file__, "command"]
# Run inside the sandbox, where the kernel counts the command's processes and not all of the user's. The OOM score
# makes the kernel kill the command and not the daemon when memory runs out.
SET_LIMITS = '{ echo 1000 > /proc/self/oom_score_adj; ulimit -u "$1"; ulimit -f "$2"; } 2> /dev/null; shift 2; '
EXEC = 'exec "$@"'
# The sandbox has process ids of its own, so signal 0 to all of them finds only what the command left behind.
EXEC_AND_REPORT = (
    '{ "$@" 2>&3 3>&-; } 3>&2 2> /dev/null; code=$?; kill -0 -1 2> /dev/null && printf "\\n%s" "[A process that this '
    'command left running was ended. To keep one, run it with background=true and no &.]"; exit $code'
)
PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
JAVA_PROXY = (
    " -Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={0} -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={0}"
    " -Daether.connector.http.useSystemProperties=true"
)
# Even the owner's own hooks run the project's scripts, which an earlier command may have changed.
GIT_WITHOUT_HOOKS = {"GIT_CONFIG_PARAMETERS": "'core.hooksPath=/dev/null' 'core.fsmonitor=false'"}
SET_ASIDE = (
    "A file that git or an editor runs by itself changed while a command was running, so I set the change aside. "
    "If it was yours, /accept brings it back."
)


def fault(name: str = "bwrap") -> str | None:
    """Why no sandbox works on this machine, with the fix."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed, so commands ask first. `agentd setup` installs it."
    command = [name, *bwrap_args.system(), "true"]
    trial = subprocess.run(command, executable=bwrap_args.executable(), capture_output=True, text=True, check=False)
    if trial.returncode:
        return (
            f"The sandbox cannot start ({trial.stderr.strip()}), so commands ask first. On Ubuntu 24.04, `agentd setup`"
            ' adds the AppArmor profile that it needs. Or set `sandbox = "off"` in config.toml, to run unprotected.'
        )
    return None


@dataclass(frozen=True)
class Shell:
    """How a shell command differs from a function."""

    has_company: bool = False  # other commands may run beside it, and should find it on localhost
    mounting: Mounting = "folders"
    uses_spare: bool = False  # more commands may follow. Its output and its errors must go to one pipe


class Sandbox:
    def __init__(self, policy: Policy, tell_owner: Callable[[str], None], is_group: Callable[[str], bool]) -> None:
        self.policy = policy
        self.is_group = is_group
        self.is_off = policy.settings.sandbox == "off"
        self.watchdog = Watchdog(policy.settings.limits)
        self.guard = AutorunGuard(policy.home)
        self.standing = StandingGuard(self.guard.changes)
        self.etc = Etc(policy.home.local / "sandbox/etc")
        self.homes = homes.Homes(policy.home)
        self.localhosts = localhost.Localhosts(policy.home)
        self.spares = Spares()
        self.tell_owner = tell_owner
        self._works = False

    @property
    def _name(self) -> str:
        return orphans.name(self.policy.home, os.getpid())

    def fault(self) -> str | None:
        if self.is_off or self._works:
            return None
        found = fault(self._name)
        self._works = not found
        return found

    def permissions(self, access: Access, subject: str, detail: str) -> list[Permission]:
        """What running code requires when no sandbox enforces the policy."""
        is_unguarded = self.fault() or (self.is_off and access.exposed)
        return [Permission(kind="unsandboxed", subject=subject, detail=detail)] if is_unguarded else []

    def seek_approval(self, ctx: Context, access: Access, subject: str, detail: str) -> None:
        """Return once `permissions` are granted, or raise `Refused`. Call it outside any step."""
        if permissions := ctx.step(
            "needs", lambda: self.policy.unmet(access, self.permissions(access, subject, detail))
        ):
            self.policy.ask(ctx, access, [Permission.model_validate(permission) for permission in permissions])

    def is_direct(self, holder: str | None) -> bool:
        return bool(holder) and holder in self.policy.grants.subjects("direct")

    @contextmanager
    def start(
        self,
        command: Sequence[str],
        access: Access,
        *,
        network: bool = False,
        installs: bool = False,
        writable: Collection[Path] = (),
        secrets: Mapping[str, str] | None = None,
        bound: Mapping[str, Sequence[str]] | None = None,
        mounts: Mapping[Path, bool | None] | None = None,
        env: Mapping[str, str] | None = None,
        holder: str | None = None,
        approved: bool = False,
        shell: Shell | None = None,
        **streams: Any,
    ) -> Iterator[Process]:
        """Run a command, and end its whole process tree when the block ends.

        `mounts` are further folders, each with whether it is writable, or None to hide it. `holder` is the
        `function:NAME` or `command:PROGRAM` that runs. `approved` says that the owner agreed.
        `installs` lets it read the machine's package indexes, with or without `network`, unless it holds a secret.
        `writable` are the standing files that it may change. `secrets` become variables, and `bound` gives the hosts
        of those that are bound to some: it then reaches those hosts and no others. `streams` go to `Popen`.
        With `shell` it gets the lasting home and the conversation's localhost, unless it has a secret, direct access or
        `writable`: what an earlier command planted there must not gain those.
        """
        if (error := self.fault()) and not approved:
            raise UserError(error)
        boundary, is_sandboxed = self.policy.boundary(access), not (error or self.is_off)
        bypasses_proxy = network and (not is_sandboxed or (self.is_direct(holder) and not bound))
        is_privileged = bool(secrets) or (network and self.is_direct(holder))
        installs = installs and is_sandboxed and not (bypasses_proxy or secrets)
        is_ordinary = is_sandboxed and not (is_privileged or writable)
        with ExitStack() as stack:
            plan = Plan(
                list(command),
                self._environment(boundary, is_privileged) | dict(secrets or {}),
                dict(mounts or {}),
                {"stdin": subprocess.DEVNULL, "cwd": boundary.cwd, "start_new_session": True, **streams},
                bypasses_proxy,
            )
            if shell and is_ordinary:
                self._join_conversation(stack, plan, access.chat, shell.has_company)
            if is_privileged and not is_sandboxed:
                plan.environment["HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
            if installs or (network and not bypasses_proxy):
                self._add_proxy(stack, plan, access, bound or {})
            self._configure_clients(stack, plan, network, installs)
            plan.environment |= env or {}
            if is_sandboxed:
                protected = stack.enter_context(bwrap_args.protected_paths(boundary.workspace, writable))
                snapshot = stack.enter_context(self.guard.watch(boundary, shell.mounting if shell else "folders"))
                boundary = self._narrowed(boundary, [*protected, *snapshot.mounted, *snapshot.pinned], plan.mounts)
            else:
                snapshot = stack.enter_context(self.guard.watch(boundary))
            folders = [self.policy.home.local, *(path for path, right in boundary.rights.items() if right == "write")]
            max_file_size = self.watchdog.max_file_size(folders)
            setup, spare = None, None
            if is_sandboxed:
                options = [*self.options(boundary), *plan.options]
                script = SET_LIMITS + (EXEC_AND_REPORT if shell else EXEC)
                if shell and shell.uses_spare and is_ordinary and not (plan.entering or plan.proxy):
                    setup = Setup(options, plan.environment, boundary.workspace)
                    words = self._limited(plan.command, max_file_size)
                    spare = stack.enter_context(self.spares.take(access.chat, setup, script, words))
                entry = self.entry(plan.command, max_file_size, script)
                plan.enclose(options, stack.enter_context(seccomp.descriptor()), entry)
            else:
                plan.command = [*REAPER, str(os.getpid()), str(max_file_size), *plan.command]
            process = (spare and spare.process) or plan.start()
            process.is_sandboxed, process.snapshot = is_sandboxed, snapshot
            with self.watching(process, folders), ExitStack() as ending:
                ending.callback(self._report, access, process.watch)
                snapshot.on_set_aside = lambda: self._after_set_aside(process, not shell or shell.has_company)
                if is_sandboxed:
                    ending.enter_context(self.standing.watch(process, boundary, writable))
                    ending.callback(process.kill)
                if spare:
                    spare.begin()
                if setup:
                    self.spares.add(access.chat, setup)
                yield process

    def _join_conversation(self, stack: ExitStack, plan: Plan, chat: str, has_company: bool) -> None:
        """Give it the lasting home, and the localhost that the conversation's commands share."""
        plan.entering, plan.port = stack.enter_context(self.localhosts.join(chat, create=has_company))
        plan.environment |= homes.variables(plan.environment["PATH"])
        plan.options += ["--bind", str(self.homes.of(chat if self.is_group(chat) else None)), homes.HOME]

    def _add_proxy(self, stack: ExitStack, plan: Plan, access: Access, bound: Mapping[str, Sequence[str]]) -> None:
        plan.proxy = stack.enter_context(self._proxy(access, bound, is_shared=bool(plan.entering)))
        descriptor = plan.hand_down(plan.proxy.sandbox_end.fileno())
        plan.command = [*LAUNCH, descriptor, str(plan.port), *plan.command]
        plan.environment |= self._proxy_variables(plan.port)

    def _configure_clients(self, stack: ExitStack, plan: Plan, network: bool, installs: bool) -> None:
        """Tell the programs inside which certificates to trust, and where the indexes and the proxy are."""
        if plan.proxy and installs:
            installers = stack.enter_context(prepare_installers(self.policy.network, self.policy.home.local))
            plan.proxy.relay, plan.proxy.is_for_installs_only = installers.relay, not network
            plan.environment = installers.environment(plan.environment)
            plan.mounts |= installers.mounts
        elif network and (bundle := ca_bundle(self.policy.home.local)):
            plan.environment |= dict.fromkeys((*CA_VARIABLES, "GIT_SSL_CAINFO", "PIP_CERT"), str(bundle))
            plan.mounts[bundle] = False
        if plan.bypasses_proxy:
            plan.environment |= proxy_variables()
        java = f"-Duser.home={plan.environment['HOME']}" + (JAVA_PROXY.format(plan.port) if plan.proxy else "")
        plan.environment |= dict.fromkeys(("MAVEN_OPTS", "GRADLE_OPTS"), java)  # Java ignores HOME and https_proxy

    def options(self, boundary: Boundary) -> list[str]:
        """bubblewrap's arguments, from its name on, for a sandbox with this boundary."""
        return [self._name, *bwrap_args.around(boundary, self.watchdog.max_memory // 2, self.etc.current())]

    def entry(self, command: Sequence[str], max_file_size: int, script: str = SET_LIMITS + EXEC) -> list[str]:
        """The arguments after `options`, which run the command within the limits."""
        return ["--", "/bin/bash", "-c", script, "bash", *self._limited(command, max_file_size)]

    def _limited(self, command: Sequence[str], max_file_size: int) -> list[str]:
        return [str(self.watchdog.limits.processes), str(max_file_size // 1024), *command]

    @contextmanager
    def watching(self, process: Process, folders: list[Path]) -> Iterator[None]:
        """Enforce the limits on the process, and kill it when the block ends."""
        with process, ExitStack() as ending:
            ending.callback(process.kill)
            process.watch = ending.enter_context(self.watchdog.watch(process.pid, process.kill, folders))
            yield

    def _report(self, access: Access, watch: Watch) -> None:
        if watch.is_reported:
            what = f"the function {access.function}" if access.function else "a command"
            self.tell_owner(f"I stopped {what} because {watch.reason}")

    def _after_set_aside(self, process: Process, is_unwatched: bool) -> None:
        if process.snapshot.keeps_planting:
            process.watch.reason = "git's hooks or settings kept changing while it ran. /accept shows the changes."
            process.watch.is_reported = True
            process.kill()
        elif is_unwatched:  # no result will mention it soon, and the change may be the owner's own
            self.tell_owner(SET_ASIDE)

    def _narrowed(self, boundary: Boundary, protected: Sequence[Path], mounts: Mapping[Path, bool | None]) -> Boundary:
        meaning: dict[bool | None, Right] = {True: "write", False: "read", None: "none"}
        read_only = {path: False for path in protected if boundary.right(path) != "none"}
        mounts = {self.policy.home.outside: None, **mounts, **read_only}
        return replace(boundary, rights=boundary.rights | {path: meaning[given] for path, given in mounts.items()})

    def _environment(self, boundary: Boundary, is_privileged: bool) -> dict[str, str]:
        """With a secret or direct access, it holds nothing that an earlier command could have planted."""
        folders = [folder for folder in os.get_exec_path() if folder.startswith("/")]
        if is_privileged:
            installed = [folder for folder in _unwritable_path(boundary) if folder.startswith(("/usr/", "/opt/"))]
            folders = list(dict.fromkeys([*installed, *bwrap_args.SYSTEM_PATH]))
        elif not _has_pip():  # or `pip` would install for another Python than `python3`
            folders.insert(0, str(Path(PYTHON).parent))
        # Python's own folder holds pip. agentd's environment comes last, since nothing can be installed in it.
        folders = sorted([*folders, str(Path(PYTHON).parent)], key=lambda at: at == OWN_ENVIRONMENT)
        return {
            **(GIT_WITHOUT_HOOKS if is_privileged else {}),
            "PATH": ":".join(folders),
            "HOME": "/tmp",
            "LANG": "C.UTF-8",
            "TZ": self.policy.settings.timezone,
        }

    def _proxy(self, access: Access, bound: Mapping[str, Sequence[str]], is_shared: bool) -> Proxy:
        def is_granted(host: str) -> bool:
            for name, hosts in bound.items():
                if not is_bound(hosts, host):
                    raise UserError(
                        f"{host} was refused: this command holds {name}, which is only for {', '.join(hosts)}."
                    )
            permission = Permission(kind="host", subject=host, detail="", even_trusted=True, folder=access.folder)
            return bool(bound) or not self.policy.unmet(access, [permission])

        return (localhost.SharedProxy if is_shared else Proxy)(self.policy.network, is_granted)

    def _proxy_variables(self, port: int) -> dict[str, str]:
        variables = dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{port}") | {"NODE_USE_ENV_PROXY": "1"}
        # `localhost` means the sandbox itself, unless the owner listed an address on this machine.
        own = ("localhost", "127.0.0.1")
        if not self.policy.network.lists_this_machine:
            variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(own))
        return variables


def is_bound(hosts: Sequence[str], host: str) -> bool:
    """A host with no port stands for the web's usual ports alone."""
    return any(covers(each, host) and (":" in each or ":" not in host) for each in hosts)


def _has_pip() -> bool:
    return bool(shutil.which("pip3", path=":".join(bwrap_args.SYSTEM_PATH)))


def _unwritable_path(boundary: Boundary) -> list[str]:
    """The folders of PATH that no command can put a program in."""
    folders = (folder for folder in os.get_exec_path() if folder.startswith("/"))
    return [folder for folder in folders if boundary.right(Path(os.path.realpath(folder))) != "write"]
