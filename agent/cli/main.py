"""The `daemonfit` command, which kubectl also runs as a plugin."""

import argparse
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from types import ModuleType
from typing import NoReturn

from agent import __version__
from agent.cli.failures import describe_failure, one_line
from agent.cli.flags import ENV_PREFIX, read_environment
from agent.host.output import LineWriter
from agent.model.errors import UserError

COMMANDS = {
    "doctor": "check whether the cluster and its DaemonSets can be resized in place",
    "estimate": "replay Prometheus's history to show what daemonfit would do, before installing it",
    "manifests": "print the whole install, for `kubectl apply --server-side`",
    "status": "show which daemons were hurt, then health, coverage, pauses and pins",
    "report": "show what is at risk, what can be saved, and the fleet's sizes",
    "export": "print the suggested templates as patches or Helm values, or check for drift",
    "split": "write a kustomize overlay that gives each class of nodes a DaemonSet of its own size",
    "explain": "show why a pod or a DaemonSet has its size, or what daemons take of a node",
    "overhead": "show what daemons take on a node, an instance type or a shape",
    "from-vpa": "turn VerticalPodAutoscalers into SizingPolicies",
    "pause": "stop resizes and evictions, of one DaemonSet or of all",
    "pin": "hold a DaemonSet, or its pod on one node, at a size for a time",
    "resume": "end a pause or a pin",
    "restore": "pause, and return pods to their templates' sizes in place",
    "forget": "drop a stretch of a DaemonSet's history, such as an incident, and resize its pods",
    "replay": "run a usage trace through the agent's decisions, beside VPA and others",
    "run": "run the agent that sizes one node's DaemonSet pods",
    "coordinator": "run the webhooks and the eviction budget",
}
"""Each command has a module. Only the one that is called is imported: the agent's memory is paid on every node."""

_ORDERS = ("pause", "pin", "resume", "restore", "forget")
SERVICES = ("run", "coordinator")
FAILED, INTERRUPTED, PIPE_CLOSED = 2, 130, 141
OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""A command keeps most of what it reads and makes few cycles, so Python's default of 700 only costs it time."""

_LEADING_FLAGS_WITH_VALUES = (
    "--kubeconfig",
    "--context",
    "--contexts",
    "--as",
    "--as-user",
    "--as-group",
    "--as-uid",
    "--request-timeout",
    "-n",
    "--namespace",
    "-o",
    "--output",
    "--daemonfit-namespace",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f"daemonfit: {one_line(message)}; see `{self.prog} --help`\n")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _command_first(list(sys.argv[1:] if argv is None else argv))
    if sys.stdout is None:
        print("daemonfit: standard output is closed; to discard it, send it to /dev/null", file=sys.stderr)
        return FAILED
    is_service = bool(arguments) and arguments[0] in SERVICES
    if not is_service:
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    with closing(LineWriter(2)) as diagnostics:
        line = "%(asctime)s %(levelname)s %(message)s" if is_service else "daemonfit: %(message)s"
        logging.basicConfig(level=logging.INFO if is_service else logging.WARNING, stream=diagnostics, format=line)
        try:
            code = _run(arguments)
            sys.stdout.flush()
            return code
        except KeyboardInterrupt:
            return INTERRUPTED
        except BrokenPipeError:
            _discard_output()
            return PIPE_CLOSED
        except Exception as error:
            if is_service and not isinstance(error, UserError):
                raise  # Its log is the place for a traceback.
            print(f"daemonfit: {describe_failure(error)}", file=sys.stderr)
            try:
                sys.stdout.flush()
            except OSError:
                _discard_output()
            return FAILED


def _discard_output() -> None:
    """Drops what could not be written, which Python would otherwise try again on its way out, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _command_first(argv: list[str]) -> list[str]:
    """Moves the command to the front, since kubectl takes its flags on either side of it."""
    position = 0
    while position < len(argv) and argv[position].startswith("-"):
        if argv[position] in ("-h", "--help", "--version"):
            return argv
        position += 2 if argv[position] in _LEADING_FLAGS_WITH_VALUES else 1
    return argv[position : position + 1] + argv[:position] + argv[position + 1 :]


def _module_of(command: str) -> ModuleType:
    """Imports the module with the command's `add_arguments` and `run`."""
    package = "agent.cli.orders" if command in _ORDERS else "agent.cli"
    return importlib.import_module(f"{package}.{command.replace('-', '_')}")


def _run(argv: list[str]) -> int:
    parser = _Parser(prog="daemonfit", description="Sizes each DaemonSet pod for its own node.")
    parser.add_argument("--version", action="version", version=f"daemonfit {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        epilog = f"Each flag is also an environment variable: --some-flag is {ENV_PREFIX}SOME_FLAG."
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        if argv[:1] == [name]:
            module = _module_of(name)
            module.add_arguments(command)
            read_environment(command, os.environ)
            code: int = module.run(command.parse_intermixed_args(argv[1:]))
            return code
    parser.parse_args(argv or ["--help"])
    return FAILED  # Not reached: without a command first, argparse has exited.
