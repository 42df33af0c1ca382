"""Rendering the chart without a cluster."""

import os
import shutil
from pathlib import Path

import yaml

from tests.conftest import unavailable
from tests.testbed import Unavailable, programs
from tests.testbed.cache import silent
from tests.testbed.commands import run

DIRECTORY = Path(__file__).parents[2] / "daemonset"
CHART = DIRECTORY / "chart"
MONITORING = [f"monitoring.{part}.enabled=true" for part in ("podMonitor", "prometheusRule", "dashboard")]


def helm():
    try:
        return programs.helm(silent)
    except Unavailable as reason:
        unavailable(reason)


def render(*values, flags=(), check=True):
    settings = [f"--set={value}" for value in values]
    return run(DIRECTORY / "render.sh", *settings, *flags, env=os.environ | {"HELM": str(helm())}, check=check)


def by_name(text):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def rendered(*values, flags=()):
    return by_name(render(*values, flags=flags).stdout)


def as_installed(directory, *values, flags=()):
    """What Helm renders when it has a cluster, from a copy of the chart that is told so."""
    chart = shutil.copytree(CHART, directory / "installed")
    helpers = chart / "templates/_helpers.tpl"
    helpers.write_text(helpers.read_text().replace('lookup "v1" "Namespace" "" "default"', "true"))
    flags = ["--namespace=daemonfit", "--kube-version=1.33.0", *flags, *(f"--set={value}" for value in values)]
    return by_name(run(helm(), "template", "daemonfit", chart, *flags).stdout)
