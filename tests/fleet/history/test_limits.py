"""What is read of a stored day is bounded, and a day that is left out is named."""

import base64
import gzip
import json
import time

import pytest

from agent.fleet.history.day import day_of
from agent.kube.decoders.fleet import DAY_KEY, history_name, parse_day
from tests.caps import daemonfit_capped
from tests.cli import conftest
from tests.fleet.history.months import CONFIG_MAPS, machines, recorded, serve
from tests.kube.objects import encoded

fake = conftest.fake
TODAY = day_of(time.time())
HEAD = b'{"format":1,"number":%d,' % TODAY


def stored(text, name=None):
    name = name or history_name(TODAY)
    return {"metadata": {"name": name}, "binaryData": {DAY_KEY: base64.b64encode(gzip.compress(text)).decode()}}


def with_fields(**fields):
    return HEAD + json.dumps(fields).encode()[1:]


@pytest.mark.parametrize("command", [("report", "--since", "7d"), ("status",)], ids=lambda each: each[0])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: with_fields(through=time.time() * 1000), "through"),
        (lambda: HEAD + b'"kinds":[' + b"{}," * 11_000_000 + b"{}]}", "unpacks to more than"),
    ],
    ids=["milliseconds", "eleven million entries"],
)
def test_a_command_leaves_the_day_out_by_name(fake, command, text, cause):
    serve(fake, machines([64]), [recorded(1, machines([64]))])
    fake.answers[CONFIG_MAPS].append(stored(text()))
    done = daemonfit_capped("--kubeconfig", fake.kubeconfig, *command, mebibytes=200, cpu_seconds=5)
    said = " ".join((done.stdout + done.stderr).split())
    assert "unexpected" not in said and history_name(TODAY) in said and cause in said


SERIES = {"namespace": "n", "daemonSet": "d", "kind": 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: with_fields(kinds=[{}] * 300_000), "200,000 lists and objects"),
        (lambda: with_fields(labels=[""] * 800_000), "750,000 values"),
        (lambda: with_fields(series=[SERIES] * 3001), "series: .* 3000"),
        (lambda: with_fields(series=[SERIES | {"namespace": "n" * 1000}]), "namespace"),
        (lambda: with_fields(series=[SERIES | {"peaks": {"cpu": dict.fromkeys(range(600), 1)}}]), "peaks"),
        (lambda: with_fields(kinds=[{"allocatable": {"cpu": 10**400}}]), "allocatable"),
        (lambda: with_fields(timelines=[SERIES | {"moments": [[0, 1]] * 2001}] * 2), "4000 moments"),
        (lambda: with_fields(seconds=86_400_000), "more than a day has"),
        (lambda: with_fields(through=-1), "through"),
    ],
)
def test_each_part_of_a_day_is_bounded(text, cause):
    with pytest.raises(ValueError, match=f"{history_name(TODAY)}: .*{cause}"):
        parse_day(encoded(stored(text())))


def test_only_the_31_names_are_unpacked():
    with pytest.raises(ValueError, match="copy: no day is kept under this name"):
        parse_day(encoded(stored(with_fields(through=0), "copy")))
