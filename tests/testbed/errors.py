"""What the harness raises."""

import shlex
import subprocess
from typing import Any


class Unavailable(Exception):
    """This machine lacks something that a test needs. The message says what is missing."""


class ApiError(Exception):
    """The API server answered with an error status."""

    def __init__(self, status: int, body: Any) -> None:
        super().__init__(status, body)
        self.status = status
        self.body = body

    def __str__(self) -> str:
        return f"{self.status}: {self.body.get('message', self.body) if isinstance(self.body, dict) else self.body}"


class CommandFailed(subprocess.CalledProcessError):
    """Unlike its base class, shows what the command said."""

    def __str__(self) -> str:
        said = (self.stderr or self.stdout or "").strip()[-4000:]
        return f"`{shlex.join(self.cmd)}` exited with {self.returncode}:\n{said}"
