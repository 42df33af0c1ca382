"""The one error that requests raise, and how long to wait before the next.

It is apart from the client so that a command that calls no server need not import aiohttp.
"""

import random

import msgspec
from msgspec import Struct

from agent.kube.decoding import Shape, decode

MAX_RETRY_AFTER = 300.0


class Cause(Struct, frozen=True):
    reason: str = ""
    message: str = ""


class ApiError(Exception):
    """A refusal by the API server or, with status 0, a request that got no usable answer."""

    def __init__(
        self, status: int, message: str, causes: tuple[Cause, ...] = (), retry_after: float | None = None
    ) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message
        self.causes = causes
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.message} (HTTP {self.status})" if self.status else self.message


class _Details(Shape, frozen=True):
    causes: tuple[Cause, ...] = ()
    retry_after_seconds: int | None = None


class _Status(Shape, frozen=True):
    code: int = 500
    message: str = ""
    details: _Details | None = None


def refusal(body: bytes | msgspec.Raw, status: int | None = None, retry_after_header: str = "") -> ApiError:
    """Makes the error from a Status object, or from whatever a proxy sent in its place."""
    try:
        parsed = decode(body, _Status)
    except ValueError:
        parsed = _Status()
    details = parsed.details or _Details()
    seconds = int(retry_after_header[:9]) if retry_after_header.isdecimal() else details.retry_after_seconds
    return ApiError(
        status or parsed.code,
        parsed.message or " ".join(bytes(body)[:200].decode(errors="replace").split()) or "no reason given",
        details.causes,
        None if seconds is None else float(min(max(seconds, 0), MAX_RETRY_AFTER)),
    )


def jittered_delay(failures: int, base: float, cap: float) -> float:
    """Returns between half and all of a ceiling that is `base` after one failure and doubles up to `cap`.

    The jitter keeps thousands of agents from retrying in step.
    """
    ceiling = min(base * 2.0 ** min(max(failures - 1, 0), 64), cap)
    return random.uniform(ceiling / 2, ceiling)
