"""Says where the API server is and what proves who is calling it."""

import asyncio
import logging
import math
import os
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from agent.model.errors import UserError

log = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Identity:
    tls: ssl.SSLContext | None = None
    authorization: str | None = field(default=None, repr=False)
    expires_at: float = math.inf


class Impersonation(Struct, frozen=True):
    user: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: Mapping[str, tuple[str, ...]] = {}

    def headers(self) -> list[tuple[str, str]]:
        """Raises UserError, rather than let a request go out with the caller's own rights."""
        if not self.user:
            if self.uid or self.groups or self.extra:
                raise UserError("a group, UID or extra can only be impersonated with a user; add --as-user")
            return []
        headers = [("Impersonate-User", self.user), *(("Impersonate-Group", group) for group in self.groups)]
        for key, values in self.extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return [*headers, ("Impersonate-Uid", self.uid)] if self.uid else headers


@dataclass(eq=False)
class Credentials:
    server: str
    current: Identity = field(default_factory=Identity)
    token_file: Path | None = None
    """Read for each request, so that a rotated token is used at once."""
    renew: Callable[[], Identity] | None = None
    """Called in a thread when the identity has expired or was refused."""
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    impersonation: Impersonation = field(default_factory=Impersonation)
    _refused: bool = field(default=False, init=False)
    _renewal: "asyncio.Future[None] | None" = field(default=None, init=False)

    async def identity(self) -> Identity:
        """Raises UserError when it cannot be renewed."""
        if self.renew and (self._refused or time.time() >= self.current.expires_at):
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.get_running_loop().run_in_executor(None, self._replace, self.renew)
            # Shared and shielded, so that callers who time out do not pile up plugin processes.
            await asyncio.shield(self._renewal)
        if self.token_file:
            try:
                self.current = Identity(self.current.tls, f"Bearer {read_token(self.token_file)}")
            except UserError as error:
                log.warning("using the previous token: %s", error)
        return self.current

    def expire(self) -> None:
        self._refused = True

    def _replace(self, renew: Callable[[], Identity]) -> None:
        self.current = renew()
        self._refused = False


def has_service_account() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (SERVICE_ACCOUNT / "token").exists()


def own_namespace() -> str | None:
    file = SERVICE_ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if file.exists() else None)


def from_service_account() -> Credentials:
    """Sets no proxy: one that is injected into every pod is for leaving the cluster, and must not delay a rescue."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    token, authority = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "ca.crt"
    try:
        tls = trusting(authority.read_text("ascii", "ignore"))
    except OSError as error:
        raise UserError(f"cannot load the cluster's certificate authority from {authority}: {error}") from None
    address = f"[{host}]" if ":" in host and not host.startswith("[") else host
    return Credentials(f"https://{address}:{port}", Identity(tls, f"Bearer {read_token(token)}"), token_file=token)


def trusting(authority: str | None) -> ssl.SSLContext:
    """Trusts the certificates in this PEM text, or with None the system's. Raises SSLError if it has none."""
    tls = ssl.create_default_context(cadata="\n" if authority == "" else authority)
    # Python 3.13 demands extensions that the authorities of many older clusters lack.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # As in Go, an intermediate is trusted without its root.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return tls


def read_token(path: Path) -> str:
    try:
        token = path.read_text(encoding="ascii").strip()
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read the token in {path}: {error}") from None
    if not token:
        raise UserError(f"the token file {path} is empty")
    return token
