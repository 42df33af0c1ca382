"""Runs a kubeconfig's credential plugin, if the user's kuberc allows it."""

import os
import shutil
import subprocess
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
import psutil
import yaml
from msgspec import Struct

from agent.kube.decoding import Shape, decode
from agent.model.errors import UserError

_STDIN, _STDERR = 0, 2
_LAST_WORDS_BYTES = 300
_DEFAULT_KUBERC = "~/.kube/kuberc"


class PluginTerms(Struct, frozen=True):
    may_prompt: bool = True
    """Whether it gets standard input, if that is a terminal."""
    seconds: float | None = None


class TerminalWantedError(UserError):
    """A plugin that was kept from the terminal has failed, and may do better with it."""


class _Variable(Shape, frozen=True):
    name: str
    value: str = ""


class ExecPlugin(Shape, frozen=True):
    command: str
    api_version: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] | None = None


class Issued(Shape, frozen=True):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: str | None = None


class _ExecCredential(Shape, frozen=True):
    api_version: str
    status: Issued | None = None


class _Allowed(Shape, frozen=True):
    command: str = ""
    name: str = ""
    """kubectl 1.35 has this in the place of `command`."""


class _Kuberc(Shape, frozen=True):
    credential_plugin_policy: Literal["AllowAll", "DenyAll", "Allowlist", ""] | None = None
    credential_plugin_allowlist: tuple[_Allowed, ...] | None = None

    def __post_init__(self) -> None:
        if self.credential_plugin_allowlist is not None and self.credential_plugin_policy != "Allowlist":
            raise ValueError("credentialPluginAllowlist needs credentialPluginPolicy: Allowlist")

    def allows(self, command: str) -> bool:
        if self.credential_plugin_policy != "Allowlist":
            return self.credential_plugin_policy != "DenyAll"
        return any(
            shutil.which(each.command or each.name) == command for each in self.credential_plugin_allowlist or ()
        )


def run_plugin(plugin: ExecPlugin, directory: Path, cluster: dict[str, Any], terms: PluginTerms) -> Issued:
    """Runs a plugin of the kubeconfig in `directory`, and returns its credential.

    The kubernetes package's runner has no time limit, cannot keep a plugin from the terminal, and hides its prompts
    when standard output is piped.
    """
    name = f"its exec plugin {plugin.command}"
    # It is looked up once, so that a PATH in the plugin's `env` cannot lead to another program than was allowed.
    command = os.path.normpath(directory / plugin.command) if os.sep in plugin.command else shutil.which(plugin.command)
    missing = UserError(f"{name} was not found: {plugin.install_hint or 'install it, or put it on PATH'}")
    if command is None:
        raise missing
    _check_kuberc(command, name)
    can_prompt = plugin.interactive_mode != "Never" and os.isatty(_STDIN)
    interactive = can_prompt and terms.may_prompt
    failure = TerminalWantedError if can_prompt and not interactive else UserError
    if plugin.interactive_mode == "Always" and not interactive:
        raise failure(f"{name} has interactiveMode Always, but standard input is not a terminal")
    spec = {"interactive": interactive} | ({"cluster": cluster} if plugin.provide_cluster_info else {})
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    variables = {each.name: each.value for each in plugin.env or ()}
    try:
        process = subprocess.Popen(
            [command, *(plugin.args or ())],
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if os.isatty(_STDERR) else subprocess.PIPE,
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode()},
        )
    except FileNotFoundError:
        raise missing from None
    except OSError as error:
        raise UserError(f"{name} cannot be run: {error.strerror}") from None
    try:
        output, last_words = _finish(process, terms.seconds)
    except subprocess.TimeoutExpired:
        remedy = "log in with --context alone first, or raise --request-timeout"
        raise UserError(f"{name} gave no answer in {terms.seconds:g}s; {remedy}") from None
    if process.returncode:
        raise failure(f"{name} failed: process returned {process.returncode}. {last_words}".rstrip(". "))
    return _read_answer(output, plugin.api_version, name)


def _check_kuberc(command: str, name: str) -> None:
    """Raises UserError unless the command may run. A kuberc that cannot be read allows nothing."""
    given = os.environ.get("KUBERC")
    if given == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return
    path = given or os.path.expanduser(_DEFAULT_KUBERC)  # noqa: PTH111  # pathlib's fails for a user with no home.
    if not given and not os.path.exists(path):  # noqa: PTH110
        return
    try:
        documents = msgspec.convert(list(yaml.safe_load_all(Path(path).read_bytes())), list[_Kuberc | None])
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"{name} was not run, because the kuberc {path} cannot be used: {error}") from None
    if not all(document.allows(command) for document in documents if document):
        raise UserError(f"{name} is not allowed by credentialPluginPolicy in the kuberc {path}")


def _finish(process: "subprocess.Popen[bytes]", seconds: float | None) -> tuple[bytes, str]:
    """Waits for the plugin's output, and keeps the end of its standard error unless that goes to a terminal."""
    tail: deque[int] = deque(maxlen=_LAST_WORDS_BYTES)
    errors, process.stderr = process.stderr, None  # Or `communicate` would hold it back until the end.
    relay = threading.Thread(target=_relay, args=(errors, tail), daemon=True)
    relay.start()
    with process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except BaseException:
            _kill_with_children(process.pid)
            raise
    relay.join(1)  # A browser that it opened may keep the pipe.
    return output, bytes(tail).decode(errors="replace").strip()


def _relay(errors: IO[bytes] | None, tail: deque[int]) -> None:
    if errors is None:
        return
    with errors:
        while chunk := os.read(errors.fileno(), 4096):
            tail.extend(chunk)
            with suppress(OSError):
                os.write(_STDERR, chunk)


def _kill_with_children(pid: int) -> None:
    """Ends a plugin and what it has started. A process group of its own would cut it off from the terminal."""
    with suppress(psutil.Error):
        plugin = psutil.Process(pid)
        for each in [plugin, *plugin.children(recursive=True)]:
            with suppress(psutil.Error):
                each.kill()


def _read_answer(output: bytes, api_version: str, name: str) -> Issued:
    try:
        answer = decode(output, _ExecCredential)
    except ValueError as error:
        raise UserError(f"{name} printed no ExecCredential: {error}") from None
    if answer.api_version != api_version:
        raise UserError(f"{name} answered in {answer.api_version}, but the kubeconfig asks for {api_version}")
    issued = answer.status or Issued()
    if not issued.token and not issued.client_certificate_data:
        raise UserError(f"{name} gave neither a token nor a certificate")
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise UserError(f"{name} gave only one of a certificate and its key")
    return issued
