"""A cluster's nodes and pods, with their events and logs, for whoever reads a failure."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from textwrap import indent
from typing import Any

from tests.testbed.errors import ApiError

MOST_PODS = 12
LOG_LINES = 20
EVENTS = 10
NO_ANSWER = (ApiError, HTTPException, OSError)

Get = Callable[[str], Any]


def describe_cluster(get: Get) -> str:
    """What cannot be read is named, so that it never hides the failure itself."""
    try:
        nodes, pods, events = (get(f"/api/v1/{kind}")["items"] for kind in ("nodes", "pods", "events"))
    except NO_ANSWER as error:
        return f"\nThe cluster cannot be described: {error!r}"
    pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
    pods.sort(key=lambda pod: _conditions(pod).get("Ready") == "True")
    # In parallel, because the log of a pod on a dead node takes a timeout.
    with ThreadPoolExecutor(MOST_PODS) as pool:
        parts = list(pool.map(lambda pod: "\n".join(_pod(get, pod, events)), pods[:MOST_PODS]))
    if left_out := pods[MOST_PODS:]:
        parts.append(f"and {len(left_out)} more pods")
    # A pod that was refused at creation shows only in the events of its controller.
    refusals = [f"{each['involvedObject']['name']}: {_event(each)}" for each in events if _is_refusal(each)]
    readiness = [f"node {node['metadata']['name']}: Ready={_conditions(node).get('Ready')}" for node in nodes]
    return "\n".join(["", *readiness, *refusals[-EVENTS:], *parts])


def _pod(get: Get, pod: Any, events: list[Any]) -> Iterator[str]:
    metadata, status = pod["metadata"], pod["status"]
    phase = "Terminating" if "deletionTimestamp" in metadata else status.get("phase")
    yield f"\npod {metadata['namespace']}/{metadata['name']} on {pod['spec'].get('nodeName', 'no node')}: {phase}"
    for condition in status.get("conditions", []):
        if condition["type"] == "Ready" or "reason" in condition:
            why = " ".join(condition.get(key, "") for key in ("reason", "message"))
            yield f"  {condition['type']}={condition['status']} {why}".rstrip()
    own = [event for event in events if event["involvedObject"].get("uid") == metadata["uid"]]
    yield from (f"  {line}" for line in sorted(map(_event, own))[-EVENTS:])
    log = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/log?tailLines={LOG_LINES}"
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        yield f"  container {container['name']}: {container['restartCount']} restarts"
        yield f"    resources: {json.dumps(container.get('resources', {}))}"
        for key, previous in (("lastState", "true"), ("state", "false")):
            if state := container.get(key):
                yield f"    {key}: {json.dumps(state)}"
                if "waiting" not in state:
                    yield from _log(get, f"{log}&container={container['name']}&previous={previous}")


def _log(get: Get, path: str) -> list[str]:
    try:
        return indent(get(path), "      | ").splitlines()
    except NO_ANSWER as error:
        return [f"      no log: {error}"]


def _conditions(subject: Any) -> dict[str, str]:
    return {condition["type"]: condition["status"] for condition in subject["status"].get("conditions", [])}


def _is_refusal(event: Any) -> bool:
    return event.get("reason") == "FailedCreate"


def _event(event: Any) -> str:
    time = event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
    return f"{time} {event.get('reason')} x{event.get('count', 1)}: {event.get('message')}"
