"""Writes daemonfit's size during each input row, in the input's order."""

import csv
import tempfile
from typing import IO, Self

from agent.replay.input.rows import Row
from agent.replay.input.spool import Spool
from agent.replay.methods.sizer import Requests

HEADER = ("time", "workload", "node", "cpu_request_cores", "memory_request_bytes")


class SizeLog:
    def __init__(self) -> None:
        self._labels = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115 - closed on exit
        self._label_writer = csv.writer(self._labels)
        self._sizes = Spool("qqq")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._labels.close()
        self._sizes.close()

    def add_row(self, row: Row) -> None:
        self._label_writer.writerow((row.time_text, row.workload, row.node))

    def add_size(self, line: int, requests: Requests) -> None:
        self._sizes.append(line, *requests)

    def write(self, out: IO[str]) -> None:
        self._labels.seek(0)
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(HEADER)
        writer.writerows(
            (*label, millicores / 1000, memory_bytes)
            for label, (_, millicores, memory_bytes) in zip(
                csv.reader(self._labels), self._sizes.in_order(), strict=True
            )
        )
