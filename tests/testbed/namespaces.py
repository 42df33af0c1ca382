"""A set of Linux namespaces, and processes started inside it from outside."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tests.testbed.commands import Argument, Completed, run
from tests.testbed.errors import Unavailable
from tests.testbed.waiting import wait_for

FIRST_PROCESS = (sys.executable, "-I", "-S", str(Path(__file__).with_name("first_process.py")))


def unshare(kinds: Sequence[str]) -> list[Argument]:
    return ["unshare", *(f"--{kind}" for kind in kinds), "--fork", "--kill-child", "--mount-proc", *FIRST_PROCESS]


def inside_cgroups(groups: Sequence[Path]) -> list[Argument]:
    """A wrapper that joins `groups` before it becomes the command that follows."""
    script = 'while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
    return ["sh", "-c", script, "sh", *groups, "--"] if groups else []


class Daemon:
    """A long-running program, at the end of a chain of wrappers such as nsenter that each wait for the next."""

    def __init__(
        self,
        argv: Sequence[Argument],
        log: Path,
        env: Mapping[str, str],
        *,
        announces: bool = False,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            # A session of its own keeps Ctrl-C away, so that the owner can still use the cluster as it unwinds.
            self.process = subprocess.Popen(
                [str(word) for word in argv],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if announces else output,
                stderr=output,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,
            )

    def await_first_process(self) -> int:
        """The id, as seen from outside, of the first process that this daemon announces."""
        assert self.process.stdout
        with self.process.stdout as announcement:
            if not announcement.readline():
                raise Unavailable(f"cannot make namespaces: {self.log_tail()}")
        return self._innermost().pid

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.log.stem} ended with {self.process.returncode}:\n{self.log_tail()}")

    def log_tail(self, lines: int = 15) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:]) if self.log.exists() else ""

    def kill(self) -> None:
        """For a program without children of its own."""

        def ended() -> bool:
            with suppress(psutil.NoSuchProcess):
                if self.process.poll() is None:
                    for child in psutil.Process(self.process.pid).children():
                        child.kill()
            return self.process.poll() is not None

        wait_for(ended, what=f"{self.log.stem} to end", interval=0.05)

    def _innermost(self) -> psutil.Process:
        process = psutil.Process(self.process.pid)
        while children := process.children():
            process = children[0]
        return process


class Namespaces:
    def __init__(self, first_pid: int, kinds: Sequence[str], env: Mapping[str, str]) -> None:
        self.first_process = psutil.Process(first_pid)
        self.kinds = kinds
        self.env = env
        self.cgroups: Sequence[Path] = ()
        self.daemons: list[Daemon] = []

    def enter(self, cgroups: Sequence[Path] = ()) -> list[Argument]:
        flags = [f"--{kind}" for kind in self.kinds]
        return [*inside_cgroups(cgroups or self.cgroups), "nsenter", "--target", self._living_pid(), *flags, "--"]

    def run(self, *argv: Argument, input: str | None = None, check: bool = True, timeout: float = 600) -> Completed:
        return run(*argv, input=input, check=check, timeout=timeout, env=self.env, through=self.enter())

    def run_in_network(self, *argv: Argument, input: str | None = None, check: bool = True) -> Completed:
        """With the caller's own files, working directory and process ids."""
        return Namespaces(self._living_pid(), ("net",), self.env).run(*argv, input=input, check=check)

    def script(self, *lines: str) -> None:
        self.run("sh", "-ec", "\n".join(lines))

    def start(self, *argv: Argument, log: Path, cgroups: Sequence[Path] = ()) -> Daemon:
        self.daemons.append(Daemon([*self.enter(cgroups), *argv], log, self.env))
        return self.daemons[-1]

    def reap(self) -> None:
        """Collect the wrappers, once the first process has been killed."""
        for daemon in self.daemons:
            daemon.process.wait()

    def _living_pid(self) -> int:
        # Once the process has gone its id may be a stranger's, and commands meant for a node would hit the host.
        if not self.first_process.is_running():
            raise RuntimeError("the cluster or node has ended")
        return self.first_process.pid
