"""The checkpoint that carries history across restarts and upgrades. No decision ever waits for its disk."""

import asyncio
import fcntl
import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from agent.model.errors import UserError
from agent.sizing.state.record import StoredRecord

T = TypeVar("T")

MAX_STATE_BYTES = 32 * 2**20

_MALFORMED = (msgspec.DecodeError, ValueError, RecursionError)


class _Header(msgspec.Struct):
    format: int


class _Checkpoint(_Header):
    records: dict[str, msgspec.Raw]


class StateFile(Generic[T]):
    """Each format has its own files, so that rolling an upgrade back, and forward again, destroys nothing."""

    def __init__(self, directory: Path, kind: type[T], format: int) -> None:
        self.problems: list[str] = []
        """What the latest `load` found wrong."""
        self.path = _path(directory, format)
        self._previous = self.path.with_suffix(".previous")
        self._directory = directory
        self._format = format
        self._decoder = msgspec.json.Decoder(kind)
        self._writing = threading.Lock()
        remedy = f"give --state-dir a directory that user {os.geteuid()} can write"
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise UserError(f"cannot use the state directory {directory}: {error.strerror}; {remedy}") from None
        weakref.finalize(self, os.close, self._descriptor)
        if not os.access(directory, os.W_OK | os.X_OK):
            raise UserError(f"cannot write in the state directory {directory}; {remedy}")

    def lock(self) -> bool:
        """Returns whether this is now the node's only acting agent. The lock ends with this object."""
        try:
            # On the directory: that needs no room on the disk, and holds between formats.
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            raise UserError(f"cannot lock {self._directory}: {error.strerror}; use a local file system") from None
        return True

    def load(self) -> dict[str, T]:
        self.problems = []
        for path in (self.path, self._previous):
            if (checkpoint := self._read(path)) is not None:
                return self._records(checkpoint)
        others = sorted(path.name for path in self._directory.glob("state-v*.json") if path != self.path)
        self.problems += [f"{name} is of another format than {self._format}; left as it is" for name in others]
        return {}

    def encode(self, records: Mapping[str, T]) -> bytes:
        return msgspec.json.encode({"format": self._format, "records": dict(records)})

    def write(self, data: bytes) -> None:
        """Safe in a thread. Raises OSError, and then leaves the last checkpoint whole."""
        draft = self.path.with_suffix(".draft")
        with self._writing:
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                with suppress(FileNotFoundError):
                    self.path.replace(self._previous)
                draft.replace(self.path)
                os.fsync(self._descriptor)
            finally:
                with suppress(OSError):
                    draft.unlink()

    def _read(self, path: Path) -> _Checkpoint | None:
        place = self.path.with_suffix(".corrupt")
        try:
            if path.stat().st_size > MAX_STATE_BYTES:
                raise ValueError(f"it is above the limit of {MAX_STATE_BYTES} bytes")
            data = path.read_bytes()
            if (format := msgspec.json.decode(data, type=_Header).format) == self._format:
                return msgspec.json.decode(data, type=_Checkpoint)
            if not (own_place := _path(self._directory, format)).exists():
                place = own_place
            problem = f"it has format {format}, not {self._format}"
        except FileNotFoundError:
            return None
        except (OSError, *_MALFORMED) as error:
            problem = str(error)
        # Left in place, it would displace the good previous checkpoint at the next write.
        with suppress(OSError):
            path.replace(place)
            problem += f"; set aside as {place.name}"
        self.problems.append(f"{path.name} cannot be used: {problem}")
        return None

    def _records(self, checkpoint: _Checkpoint) -> dict[str, T]:
        records: dict[str, T] = {}
        for key, raw in checkpoint.records.items():
            try:
                records[key] = self._decoder.decode(raw)
            except _MALFORMED as error:
                self.problems.append(f"dropped the record {key}: {error}")
        return records


def _path(directory: Path, format: int) -> Path:
    return directory / f"state-v{format}.json"


log = logging.getLogger(__name__)

AHEAD_SECONDS = 2


class Checkpoints:
    def __init__(
        self,
        state: StateFile[StoredRecord],
        records: Callable[[], Mapping[str, StoredRecord]],
        on_failure: Callable[[], None],
    ) -> None:
        self._state, self._records, self._on_failure = state, records, on_failure
        self._due = asyncio.Event()
        self._saving = asyncio.Lock()

    def save_soon(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            await self._write()

    async def save(self) -> None:
        self._due.set()
        await self._write()

    async def save_ahead(self) -> None:
        """Saves before a request is sent.

        A disk that hangs must not hold that up, or the daemon's rescues behind it.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(AHEAD_SECONDS):
                await asyncio.shield(self.save())

    async def _write(self) -> None:
        async with self._saving:
            if not self._due.is_set():
                return  # One write serves all who waited for it.
            self._due.clear()
            try:
                await asyncio.to_thread(self._state.write, self._state.encode(self._records()))
            except OSError as error:
                self._on_failure()
                log.warning("cannot write %s: %s; history is kept in memory meanwhile", self._state.path, error)
