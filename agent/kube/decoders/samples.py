"""The ConfigMap that keeps the log of a node autoscaler's samples."""

import logging

import msgspec

from agent.fleet.autoscaler.sample_log import SampleLog
from agent.fleet.autoscaler.stored_log import StoredLog, load
from agent.kube.decoding import Shape, decode

log = logging.getLogger(__name__)

SAMPLES_NAME = "daemonfit-samples"
SAMPLES_KEY = "samples.json"


class _ConfigMap(Shape, frozen=True):
    data: dict[str, str] | None = None


def parse_samples(raw: bytes) -> SampleLog:
    """A log that is spoilt, or of a later version, counts as empty and so is written anew."""
    text = (decode(raw, _ConfigMap).data or {}).get(SAMPLES_KEY, "{}")
    try:
        return load(decode(text.encode(), StoredLog))
    except ValueError as error:
        log.warning("ignoring the contents of ConfigMap %s: %s", SAMPLES_NAME, error)
        return SampleLog()


def samples_data(stored: StoredLog) -> dict[str, str]:
    return {SAMPLES_KEY: msgspec.json.encode(stored).decode()}
