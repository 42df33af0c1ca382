"""The ConfigMaps that keep the fleet's history: one for each day, used in turn."""

import base64
import zlib
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from agent.fleet.history.day import HISTORY_FORMAT, KEPT_DAYS, Day, DaySeries
from agent.kube.decoding import Metadata, Shape, decode

HISTORY_SELECTOR = "app.kubernetes.io/name=daemonfit,app.kubernetes.io/component=history"
DAY_KEY = "day.json.gz"
MAX_DAY_BYTES = 32 * 2**20
"""A day may have so many bytes once it is unpacked."""
_GZIP = 31


class _ConfigMap(Shape, frozen=True):
    metadata: Metadata = Metadata()
    binary_data: dict[str, bytes] | None = None


class _Format(Shape, frozen=True):
    format: int


def history_name(day: int) -> str:
    return f"daemonfit-history-{day % (KEPT_DAYS + 1):02}"


def parse_day(raw: bytes) -> Day | None:
    """Returns None for a ConfigMap that has not been used yet."""
    stored = decode(raw, _ConfigMap)
    if not (data := (stored.binary_data or {}).get(DAY_KEY)):
        return None
    try:
        text = zlib.decompressobj(wbits=_GZIP).decompress(data, MAX_DAY_BYTES)
        if (version := decode(text, _Format).format) != HISTORY_FORMAT:
            raise ValueError(f"format {version} is not {HISTORY_FORMAT}; upgrade this daemonfit")
        return decode(text, Day)
    except (zlib.error, ValueError) as error:
        raise ValueError(f"ConfigMap {stored.metadata.name}: {error}") from None


def packed(day: Day, series: Iterable[DaySeries]) -> Iterator[bytes]:
    """Packs the day with these series, one at a time: a large day would take megabytes, and stall the webhooks."""
    packer = zlib.compressobj(wbits=_GZIP)
    yield packer.compress(msgspec.json.encode(replace(day, series=())).removesuffix(b"]}"))
    for index, each in enumerate(series):
        yield packer.compress((b"," if index else b"") + msgspec.json.encode(each))
    yield packer.compress(b"]}") + packer.flush()


def as_data(pieces: Iterable[bytes]) -> dict[str, str]:
    """Joins the pieces into a ConfigMap's `binaryData`."""
    return {DAY_KEY: base64.b64encode(b"".join(pieces)).decode()}
