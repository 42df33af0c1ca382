"""What the agent watches: its Node, that node's pods, the policies, its own report and the orders."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_policy
from agent.kube.orders import OrdersMirror
from agent.kube.watch import Mirror
from agent.model.control import Control, Orders
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.quantity import RESOURCES
from agent.model.report import Grant, NodeReport, Refusal


class ClusterView:
    def __init__(
        self, client: Client, node_name: str, on_change: Callable[[], None], namespace: str = "daemonfit"
    ) -> None:
        self.node_name = node_name
        self._on_change = on_change
        self._last_arrival = time.monotonic()
        self._granted: dict[tuple[str, float], float] = {}
        """When each grant arrived, if the agent saw that."""
        named, bound = {"fieldSelector": f"metadata.name={node_name}"}, {"fieldSelector": f"spec.nodeName={node_name}"}
        self.nodes = Mirror(client, paths.NODES, parse_node, params=named, on_change=self._node_changed)
        self.pods = Mirror(client, paths.pods(), parse_pod, params=bound, on_change=self._pod_changed)
        # Without the CRDs the agent still observes.
        self.policies = Mirror(client, paths.POLICIES, parse_policy, on_change=self._changed, optional=True)
        self.reports = Mirror(
            client, paths.REPORTS, parse_report, params=named, on_change=self._answered, optional=True
        )
        self._control = OrdersMirror(client, namespace, self._changed)
        self.mirrors: tuple[Mirror[Any], ...] = (self.nodes, self.pods, self.policies, self.reports, self._control)

    async def synced(self) -> None:
        await asyncio.gather(*(mirror.synced.wait() for mirror in self.mirrors))

    @property
    def doubt(self) -> str | None:
        """Why the free room, or a policy, may not be what this view says."""
        if not all(mirror.healthy for mirror in (self.nodes, self.pods, self.policies, self._control)):
            return "the API server cannot be followed just now"
        if self.pods.unreadable:
            return f"the node's free room is unknown, because pod {min(self.pods.unreadable)} cannot be read"
        return None

    @property
    def node(self) -> Node | None:
        """None also until its kubelet has said how large it is."""
        node = self.nodes.items.get(self.node_name)
        return node if node and len(node.allocatable) == len(RESOURCES) else None

    @property
    def control(self) -> Control:
        return self.orders.control

    @property
    def orders(self) -> Orders:
        return self._control.orders

    @property
    def report(self) -> NodeReport | None:
        return self.reports.items.get(self.node_name)

    @property
    def running_pods(self) -> int:
        return sum(not pod.finished for pod in self.pods.items.values())

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self._last_arrival

    def is_sampled(self, pod: Pod) -> bool:
        return self.report is not None and any(each.pod_uid == pod.uid for each in self.report.status.sampled)

    def answer_for(self, pod: Pod) -> Grant | Refusal | None:
        if self.report is None:
            return None
        answers: list[Grant | Refusal] = [*self.report.status.refusals, *reversed(self.report.status.grants)]
        answer = next((answer for answer in answers if answer.pod_uid == pod.uid), None)
        if isinstance(answer, Grant) and (arrived := self._granted.get(_identity(answer))):
            # The coordinator's clock is not this node's, so a grant's life is counted from its arrival.
            granted_at = time.time() - (time.monotonic() - arrived)
            return replace(answer, expires_at=granted_at + answer.expires_at - answer.granted_at)
        return answer

    def _answered(self, old: NodeReport | None, new: NodeReport | None) -> None:
        before, after = ({_identity(grant) for grant in each.status.grants} if each else set() for each in (old, new))
        self._granted = {grant: arrived for grant, arrived in self._granted.items() if grant in after}
        if old:
            self._granted |= dict.fromkeys(after - before, time.monotonic())
        self._on_change()

    def _changed(self, old: object, new: object) -> None:
        self._on_change()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.taints - new.taints:
            self._last_arrival = time.monotonic()  # Pods that the taint kept off are about to come.
        self._on_change()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None:
            self._last_arrival = time.monotonic()
        if (
            old is None
            or new is None
            or new.workload
            or (old.finished, old.reserved()) != (new.finished, new.reserved())
        ):
            self._on_change()


def _identity(grant: Grant) -> tuple[str, float]:
    return grant.pod_uid, grant.granted_at
