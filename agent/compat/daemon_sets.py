"""The coordinator's and the commands' records of a DaemonSet, which are now one. Either can stand in for that one."""

from typing import Any

import msgspec
from msgspec import Struct

from agent.cli.listing import Lister, list_daemon_sets
from agent.kube.daemon_pod import pod_manifest
from agent.kube.decoders import daemon_sets as decoder
from agent.kube.decoding import decode
from agent.model import daemon_set as model
from agent.model.node import Node
from agent.model.pod import Container, Owner, Pod, Workload
from agent.model.quantity import Amounts
from agent.model.selector import Requirement, selects
from agent.model.size import Sizes

Json = dict[str, Any]


class DaemonSet(Struct, frozen=True, kw_only=True):
    template: Sizes
    requests: Amounts = {}
    revision: str = ""
    node_terms: tuple[tuple[Requirement, ...], ...] = ((),)
    priority_class: str = ""
    surges: bool = False
    rolling_out: bool = False
    desired: int = 0
    scheduled: int = 0
    ready: int = 0

    def may_run_on(self, node: Node) -> bool:
        return any(selects(term, node.labels) for term in self.node_terms)

    def __getattr__(self, name: str) -> object:
        pod = Pod(namespace="", name="", uid="", containers=tuple(Container(*each) for each in self.template.items()))
        return getattr(model.DaemonSet(workload=Workload("", ""), pod=pod, priority_class=self.priority_class), name)


def parse_daemon_set(raw: bytes) -> DaemonSet:
    parsed = decoder.parse_daemon_set(raw)
    selector = [Requirement(key, "In", (value,)) for key, value in parsed.placement.node_selector.items()]
    required = parsed.placement.affinity.node_affinity.required
    terms = [term.match_expressions for term in required.node_selector_terms] if required else [()]
    same = {name: getattr(parsed, name) for name in DaemonSet.__struct_fields__ if name != "node_terms"}
    return DaemonSet(node_terms=tuple((*selector, *term) for term in terms), **same)


class Daemon(Struct, frozen=True, kw_only=True):
    workload: Workload
    owner: Owner
    template: Json
    placement: model.Placement
    pod: Pod
    desired: int | None = None
    ready: int | None = None

    @property
    def labels(self) -> dict[str, str]:
        return self._current().labels

    @property
    def is_agent(self) -> bool:
        return model.AGENT_LABELS.items() <= self.labels.items()

    def manifest(self, node: str, revision: str = "") -> Json:
        return pod_manifest(self._current(), node, revision)

    def __getattr__(self, name: str) -> object:
        return getattr(self._current(), name)

    def _current(self) -> model.DaemonSet:
        return model.DaemonSet(
            workload=self.workload,
            pod=self.pod,
            owner=self.owner,
            labels=self.template.get("metadata", {}).get("labels") or {},
            placement=self.placement,
            priority_class=self.template.get("spec", {}).get("priorityClassName", ""),
            raw_template=msgspec.json.encode(self.template),
            has_status=self.desired is not None,
        )


async def list_daemons(lister: Lister, namespace: str | None) -> list[Daemon]:
    return [_daemon(each) for each in await list_daemon_sets(lister, namespace)]


def parse_daemon(raw: bytes, version: str = "apps/v1") -> Daemon:
    return _daemon(decoder.parse_daemon_set(raw, version))


def parse_pod_template(raw: bytes) -> Daemon:
    return _daemon(decoder.parse_pod_template(raw))


def _daemon(parsed: model.DaemonSet) -> Daemon:
    return Daemon(
        workload=parsed.workload,
        owner=parsed.owner,
        template=decode(parsed.raw_template, Json, "template"),
        placement=parsed.placement,
        pod=parsed.pod,
        desired=parsed.desired if parsed.has_status else None,
        ready=parsed.ready if parsed.has_status else None,
    )
