"""Types of `estimate`'s flags. Each gives a list, so that one environment variable can hold several."""

import re
from argparse import ArgumentTypeError
from pathlib import Path

from agent.replay.input.prometheus.metrics import CADVISOR, KUBE_STATE, NAME, RENAMEABLE, Rename

_HEADER = re.compile(r"\s*([-!#$%&'*+.^_`|~0-9A-Za-z]+)\s*:\s*([ -~]*[!-~])\s*")
_RENAME = re.compile(rf"\s*(?:({KUBE_STATE}|{CADVISOR}):)?({NAME})\s*=\s*({NAME})\s*")


def headers(text: str) -> list[tuple[str, str]]:
    """No message quotes one, since it may be a secret."""
    if text.startswith("@"):
        try:
            text = Path(text[1:]).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise ArgumentTypeError(f"cannot read {text[1:]}: {error.strerror}") from None
    matches = [_HEADER.fullmatch(line) for line in text.splitlines() if line.strip()]
    if not matches or not all(matches):
        raise ArgumentTypeError("each header must be one line of ASCII such as 'X-Scope-OrgID: prod'")
    return [(match[1], match[2]) for match in matches if match]


def renames(text: str) -> list[Rename]:
    found = []
    for part in text.split(","):
        if not (match := _RENAME.fullmatch(part)):
            raise ArgumentTypeError(f"{part!r} is not a rename such as pod=pod_name or {CADVISOR}:pod=pod_name")
        if match[2] not in RENAMEABLE:
            raise ArgumentTypeError(f"the usual name comes first, and {match[2]} is none of {', '.join(RENAMEABLE)}")
        found.append(Rename(match[2], match[3], match[1]))
    return found
