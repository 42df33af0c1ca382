"""Reads credentials from kubeconfig files, and chooses the proxy, as kubectl would.

The kubernetes package loads the credentials. Left to itself it would call another cluster, or as another user: it
takes the last file's context, prefers a plugin to a certificate and a token to its file, and goes on anonymously when
a user is missing or a plugin fails. It would also refresh an auth-provider and rewrite the file. So it is handed one
context, checked here, whose user has nothing but a token, a password or a certificate.
"""

import base64
import math
import os
import re
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import Struct, field
from yarl import URL

from agent.kube.credentials import Credentials, Identity, Impersonation, read_token, trusting
from agent.kube.exec_plugin import ExecPlugin, PluginTerms, TerminalWantedError, run_plugin
from agent.model.errors import UserError
from agent.model.wire import parse_time

T = TypeVar("T")

DEFAULT_KUBECONFIG = "~/.kube/config"
SOCKS_SCHEMES = ("socks5", "socks5h")
SOCKS_PORT = 1080

_RENEW_EARLY_SECONDS = 10
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_LOADING = threading.Lock()
"""The package shares its temporary files between calls, and each call removes its own."""
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
"""Like Go's parser, libyaml takes JSON that is indented with tabs."""


class _Section(Struct, frozen=True, rename="kebab", omit_defaults=True):
    """Checks the types of an entry's fields. To the package, the text "false" would turn verification off."""


class _Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Extension(Struct, frozen=True):
    name: str = ""
    extension: Any = None


class _Cluster(_Section, frozen=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()

    @property
    def uses_tls(self) -> bool:
        """A server without a scheme is plain HTTP."""
        return self.server.lower().startswith("https://")


class _Provider(Struct, frozen=True):
    name: str = ""
    config: dict[str, Any] | None = None


class _User(_Section, frozen=True):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    auth_provider: _Provider | None = None
    exec: ExecPlugin | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    directory: str = ""
    """The directory of the file that it came from, to which a plugin's path is relative."""

    def token_path(self) -> Path | None:
        """A `token` stands in for a file that is missing."""
        path = Path(self.token_file)
        return path if self.token_file and (path.exists() or not self.token) else None


class _Merged:
    """Of several files, the first to set the current context or to use a name wins."""

    def __init__(self, paths: str) -> None:
        self.current_context = ""
        self.entries: dict[str, dict[str, tuple[Any, Path]]] = {"cluster": {}, "context": {}, "user": {}}
        for path in existing_files(paths):
            document = _read(path)
            self.current_context = self.current_context or document.get("current-context") or ""
            for kind, by_name in self.entries.items():
                for entry in _convert(document.get(f"{kind}s") or [], list[dict[str, Any]], f"{kind}s"):
                    by_name.setdefault(entry.get("name", ""), (entry.get(kind) or {}, path.absolute().parent))

    def section(self, kind: str, name: str, shape: type[T]) -> T:
        if name not in self.entries[kind]:
            raise ValueError(f"it has no {kind} named {name!r}")
        fields, directory = self.entries[kind][name]
        stated = {key: value for key, value in _convert(fields, dict[str, Any], kind).items() if value is not None}
        stated |= {key: str(directory / stated[key]) for key in _PATH_FIELDS if stated.get(key)}
        return _convert(stated | {"directory": str(directory)}, shape, kind)

    def cluster_and_user(self, context_name: str) -> tuple[_Cluster, _User]:
        context = self.section("context", context_name, _Context)
        cluster = self.section("cluster", context.cluster, _Cluster)
        # Behind `kubectl proxy`, a context may name a user that nobody has listed.
        if not context.user or not (cluster.uses_tls or context.user in self.entries["user"]):
            return cluster, _User()
        return cluster, self.section("user", context.user, _User)


def from_kubeconfig(paths: str, context: str | None, terms: PluginTerms) -> Credentials:
    with _explained(paths):
        config = _Merged(paths)
        # The context is fixed now, so that a later `use-context` cannot send another cluster's token here.
        if not (context_name := context or config.current_context):
            raise ValueError("it has no current-context; choose one with `kubectl config use-context`")
        cluster, user = config.cluster_and_user(context_name)
        server = _server_url(cluster.server, context_name)
        proxy = _checked_proxy(cluster.proxy_url, "proxy-url") if cluster.proxy_url else proxy_from_environment(server)

        def renew() -> Identity:
            with _explained(paths):
                cluster_now, user_now = _Merged(paths).cluster_and_user(context_name)
                if cluster_now.server != cluster.server:
                    raise ValueError(f"context {context_name} now names another server; restart to use it")
                return _identity(cluster_now, user_now, terms)

        return Credentials(
            server,
            _identity(cluster, user, terms),
            token_file=user.token_path() if cluster.uses_tls else None,
            renew=renew,
            server_name=(cluster.tls_server_name or None) if cluster.uses_tls else None,
            proxy=proxy,
            impersonation=Impersonation(user.as_user, user.as_uid, user.as_groups, user.as_user_extra),
        )


def existing_files(paths: str) -> list[Path]:
    # Unlike pathlib's, these do not fail for a container's user, who may have no home or no right to it.
    files = map(os.path.expanduser, paths.split(os.pathsep))
    return [Path(file) for file in filter(os.path.exists, files)]


def servers_by_context(paths: str) -> dict[str, str]:
    """Returns each context's server, which is empty for a context whose cluster is not listed or cannot be read."""
    with _explained(paths):
        if not existing_files(paths):
            raise ValueError("it does not exist")
        config = _Merged(paths)
        if not config.entries["context"]:
            raise ValueError("it has no contexts")

        def server_of(name: str) -> str:
            try:
                return config.section("cluster", config.section("context", name, _Context).cluster, _Cluster).server
            except ValueError:
                return ""

        return {name: server_of(name) for name in config.entries["context"]}


def context_namespace(paths: str, context: str | None) -> str | None:
    """Returns the context's namespace, which may be empty, or None if no context is chosen."""
    with _explained(paths):
        config = _Merged(paths)
        name = context or config.current_context
        return config.section("context", name, _Context).namespace if name else None


def proxy_from_environment(server: str) -> str | None:
    """Chooses the proxy by Go's rules, which differ from urllib's and aiohttp's."""
    url = URL(server)
    name, proxy = _variable(f"{url.scheme}_proxy")
    if not proxy or _is_exempt(url.raw_host or "", url.port, _variable("no_proxy")[1]):
        return None
    return _checked_proxy(proxy if "://" in proxy else f"http://{proxy}", name)


def is_socks(proxy: str | None) -> bool:
    return proxy is not None and URL(proxy).scheme in SOCKS_SCHEMES


@contextmanager
def _explained(paths: str) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
        kind = TerminalWantedError if isinstance(error, TerminalWantedError) else UserError
        raise kind(f"cannot use the kubeconfig {paths}: {error}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        document = next(yaml.load_all(path.read_bytes(), _Loader), None)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # The parser's own message may quote a secret.
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"{path.name} is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    return _convert(document or {}, dict[str, Any], path.name)


def _convert(value: object, shape: type[T], name: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        where = name + path.removesuffix("`")
        if types := re.fullmatch(r"Expected `(\w+).*`, got `(\w+)`", problem):
            raise ValueError(f"{where} must be of type {types[1]}, not {types[2]}") from None
        raise ValueError(f"{where}: {problem}") from None


def _server_url(server: str, context_name: str) -> str:
    url = URL(f"http://{server}" if re.fullmatch(r"[^/]+:\d+/?", server) else server)
    if url.scheme not in ("https", "http") or not url.host:
        raise ValueError(f"the server of context {context_name} must be a URL or HOST:PORT, not {server!r}")
    return str(url.with_query(None).with_fragment(None)).rstrip("/")


def _identity(cluster: _Cluster, user: _User, terms: PluginTerms) -> Identity:
    if not cluster.uses_tls:
        return Identity()  # Anyone on the way could read a credential, so none is sent and no plugin is run.
    if cluster.insecure_skip_tls_verify and (cluster.certificate_authority or cluster.certificate_authority_data):
        raise ValueError("it has both a certificate authority and insecure-skip-tls-verify; remove one of them")
    try:
        # This takes a tenth of a second, which a command that needs no credentials should not pay.
        from kubernetes.client import Configuration
        from kubernetes.config import ConfigException, load_kube_config_from_dict
    except ModuleNotFoundError:
        raise ValueError(
            "that takes the Python package kubernetes, which daemonfit's image leaves out; "
            "use the pod's service account, or install daemonfit with pip"
        ) from None
    login, expires_at = _login(cluster, user, terms)
    config = {
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        # The package loads a CA and a certificate only if the scheme is in lower case.
        "clusters": [{"name": "chosen", "cluster": msgspec.to_builtins(cluster) | {"server": "https:"}}],
        "users": [{"name": "chosen", "user": {key: value for key, value in login.items() if value is not None}}],
    }
    # The ssl module reads keys only from files. The package would leave them behind until the process exits.
    with _LOADING, tempfile.TemporaryDirectory() as directory:
        try:
            settings = Configuration()
            load_kube_config_from_dict(config, "chosen", settings, persist_config=False, temp_file_path=directory)
        except ConfigException as error:
            raise ValueError(error) from None
        return Identity(_tls(settings), settings.api_key.get("BearerToken"), expires_at)


def _login(cluster: _Cluster, user: _User, terms: PluginTerms) -> tuple[dict[str, str | None], float]:
    """Returns the fields of a user that kubectl would log in with, and when they expire."""
    login = {
        "client-certificate": user.client_certificate or None,
        "client-certificate-data": user.client_certificate_data or None,
        "client-key": user.client_key or None,
        "client-key-data": user.client_key_data or None,
    }
    provider = user.auth_provider or _Provider()
    token_file = user.token_path()
    if token := read_token(token_file) if token_file else user.token or (provider.config or {}).get("id-token"):
        return login | {"token": token}, math.inf
    if provider.name:
        raise ValueError(f"auth-provider {provider.name} is not supported; use its exec plugin")
    if user.username:
        # The package sends Latin-1, and kubectl UTF-8.
        name, password = (text.encode().decode("latin-1") for text in (user.username, user.password))
        return login | {"username": name, "password": password}, math.inf
    if not user.exec or user.client_certificate or user.client_certificate_data:
        return login, math.inf
    issued = run_plugin(user.exec, Path(user.directory), _for_plugin(cluster), terms)
    login = {
        "token": issued.token,
        "client-certificate-data": _base64((issued.client_certificate_data or "").encode()) or None,
        "client-key-data": _base64((issued.client_key_data or "").encode()) or None,
    }
    expiry = issued.expiration_timestamp
    return login, parse_time(expiry) - _RENEW_EARLY_SECONDS if expiry else math.inf


def _for_plugin(cluster: _Cluster) -> dict[str, Any]:
    told: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(cluster, extensions=()))
    if path := told.pop("certificate-authority", None):
        told.setdefault("certificate-authority-data", _base64(Path(path).read_bytes()))
    config = next((each.extension for each in cluster.extensions if each.name == _PLUGIN_EXTENSION), None)
    return told | {"config": config}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _tls(settings: Any) -> ssl.SSLContext:
    """Makes the context for aiohttp from the files that the package has named in its `Configuration`."""
    # Bundles have comments in any script, which the ssl module refuses.
    authority = settings.ssl_ca_cert and Path(settings.ssl_ca_cert).read_text("ascii", "ignore")
    try:
        tls = trusting(authority or None)
    except ssl.SSLError:
        raise ValueError("its certificate authority holds no certificate in PEM form") from None
    if not settings.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if settings.cert_file:
        try:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
        except ssl.SSLError as error:
            raise ValueError(f"its client certificate and key cannot be used: {error.reason or 'not PEM'}") from None
    return tls


def _checked_proxy(proxy: str, source: str) -> str:
    """No message quotes the URL, which may hold a password."""
    if not _is_url(proxy) or URL(proxy).scheme not in ("http", "https", *SOCKS_SCHEMES):
        raise UserError(f"{source} must be an http://, https:// or socks5:// URL, with any password percent-encoded")
    return proxy


def _is_url(text: str) -> bool:
    try:
        return bool(URL(text).host)
    except ValueError:
        return False


def _variable(name: str) -> tuple[str, str]:
    name = name.upper() if os.environ.get(name.upper()) else name
    return name, os.environ.get(name, "")


def _is_exempt(host: str, port: int | None, no_proxy: str) -> bool:
    address = _address(host)
    if host == "localhost" or (address is not None and address.is_loopback):
        return True
    return any(_covers(entry.strip(), host, port) for entry in no_proxy.lower().split(","))


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Names are not resolved, so an address or a range covers only a server that is given by its address."""
    address = _address(host)
    if entry == "*":
        return True
    if entry.partition("/")[2].isdecimal():
        with suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
        return False
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port not in ("", str(port)):
            return False
        entry = entry.strip("[]")
    if address is not None:
        return address == _address(entry)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def find_kubeconfig(given: str | None) -> str:
    """Returns a list of paths, of which at least one exists."""
    if existing_files(paths := given or os.environ.get("KUBECONFIG") or DEFAULT_KUBECONFIG):
        return paths
    if given:
        raise UserError(f"the kubeconfig {given} does not exist")
    in_pod = os.environ.get("KUBERNETES_SERVICE_HOST")
    remedy = "set automountServiceAccountToken: true on this pod" if in_pod else "pass --kubeconfig"
    raise UserError(f"found no service account token and no kubeconfig at {paths}; {remedy}")
