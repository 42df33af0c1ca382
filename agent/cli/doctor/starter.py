"""A starter policy as a manifest."""

import textwrap
from typing import Any

from agent.cli.failures import one_line
from agent.cli.kubectl import dump
from agent.fleet.diagnosis.findings import Level, Verdict
from agent.fleet.diagnosis.starter import starter_spec
from agent.kube import paths

COMMENT_WIDTH = 100


def starter_policy(verdict: Verdict, name: str) -> dict[str, Any]:
    metadata = {"name": name, "namespace": verdict.daemon.workload.namespace}
    return {
        "apiVersion": paths.API_VERSION,
        "kind": "SizingPolicy",
        "metadata": metadata,
        "spec": starter_spec(verdict),
    }


def starter_yaml(verdict: Verdict, name: str) -> str:
    warnings = (f"{each.check}: {each.message}." for each in verdict.findings if each.level != Level.NOTE)
    comments = (f"# {line}\n" for warning in warnings for line in textwrap.wrap(one_line(warning), COMMENT_WIDTH - 2))
    return "".join(comments) + dump(starter_policy(verdict, name), "yaml")
