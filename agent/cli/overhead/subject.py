"""The node that is asked about, which need not exist."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from agent.cli.kubectl import add_repeatable_argument
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_tainted_node
from agent.model.errors import UserError
from agent.model.node import DISRUPTION_TAINTS, INSTANCE_TYPE_LABEL, Node, Taint, TaintedNode
from agent.model.quantity import CPU, MEMORY, RESOURCES, Resource, parse_quantity
from agent.model.wording import some

NO_SUCH_NODE = "daemonfit-overhead.invalid"
DEFAULT_MAX_PODS = 110

_USUAL_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_SHAPE_FLAGS = ("instance_type", "cpu", "memory", "max_pods", "pods", "label", "taint")
_PASSING_TAINTS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "DeletionCandidate", *DISRUPTION_TAINTS),
    "karpenter.sh/unregistered",
    *(f"{kind}-taint.cluster-autoscaler.kubernetes.io/" for kind in ("startup", "status", "ignore")),
)
_DRIVER_TAINT = "/agent-not-ready"
"""Cilium and the AWS CSI drivers lift theirs once they run."""


class Subject(Struct, frozen=True, kw_only=True):
    title: str
    site: TaintedNode
    live: bool = False
    peers: frozenset[str] = frozenset()
    """The nodes of its instance type, unless a flag makes it unlike them."""
    pods: int | None = None
    """How many it will run, if the caller said."""


def add_subject_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("node", nargs="?", metavar="NODE", help="a live node")
    add("--instance-type", metavar="TYPE", help="a new node like those of this type; the flags below amend it")
    add("--cpu", type=_amount_of(CPU), metavar="CPU", help="allocatable, such as 15800m")
    add("--memory", type=_amount_of(MEMORY), metavar="MEMORY", help="allocatable, such as 60Gi")
    add("--max-pods", type=_count, metavar="N", help=f"default: {DEFAULT_MAX_PODS}")
    add("--pods", type=_count, metavar="N", help="pods that it runs once settled (default: as full as the others)")
    repeatable = partial(add_repeatable_argument, parser)
    repeatable("--label", parse=_label, metavar="KEY=VALUE", help="repeatable; default: linux on amd64")
    repeatable("--taint", parse=_taint, metavar="KEY[=VALUE]:EFFECT", help="repeatable")


def check_subject_arguments(args: Namespace) -> None:
    if args.node and any(getattr(args, flag) for flag in _SHAPE_FLAGS):
        raise UserError("a live node has its own shape; give either NODE or the flags that describe one")
    if not (args.node or args.instance_type or (args.cpu and args.memory)):
        raise UserError("name a node, or give --instance-type, or both --cpu and --memory")
    if args.node and not args.node.removeprefix("node/").strip("."):
        raise UserError(f"{args.node!r} is not the name of a node")


async def find_subject(client: Client, args: Namespace) -> Subject:
    if args.node:
        site = parse_tainted_node(await client.get(paths.node(args.node.removeprefix("node/"))))
        return Subject(title=f"node {site.node.name}", site=site, live=True)
    return imagine(await client.list(paths.NODES, parse_tainted_node) if args.instance_type else [], args)


def imagine(sites: list[TaintedNode], args: Namespace) -> Subject:
    """A new node. One of a known type gets the labels and lasting taints of that type's newest Ready node."""
    peers = [s for s in sites if s.node.labels.get(INSTANCE_TYPE_LABEL) == args.instance_type and s.node.allocatable]
    if not peers and not (args.cpu and args.memory):
        known = some({kind for site in sites if (kind := site.node.labels.get(INSTANCE_TYPE_LABEL))}) or "none"
        raise UserError(f"no node is of type {args.instance_type} (known: {known}); add --cpu and --memory")
    blank = TaintedNode(Node(name="", allocatable={}, labels=_USUAL_LABELS, max_pods=DEFAULT_MAX_PODS))
    model = max(peers, key=lambda site: (site.node.ready, site.node.created_at), default=blank)
    labels = model.node.labels | {"kubernetes.io/hostname": NO_SUCH_NODE}
    labels |= ({INSTANCE_TYPE_LABEL: args.instance_type} if args.instance_type else {}) | dict(args.label)
    taints = (*filter(_lasts, model.taints), *args.taint)
    node = Node(
        name=NO_SUCH_NODE,
        allocatable=model.node.allocatable | {r: amount for r in RESOURCES if (amount := getattr(args, r))},
        max_pods=args.max_pods or model.node.max_pods,
        labels=labels,
    )
    if args.pods and args.pods > node.max_pods:
        raise UserError(f"--pods {args.pods} is above the node's {node.max_pods} pod slots; raise --max-pods")
    title = f"a new {args.instance_type or 'node'}" + (f", like {model.node.name}" if peers else "")
    alike = () if args.cpu or args.memory or args.max_pods or args.pods else (site.node.name for site in peers)
    return Subject(title=title, site=TaintedNode(node, taints), peers=frozenset(alike), pods=args.pods)


def _lasts(taint: Taint) -> bool:
    return not (taint.key.startswith(_PASSING_TAINTS) or taint.key.endswith(_DRIVER_TAINT))


def _amount_of(resource: Resource) -> Callable[[str], int]:
    def amount(text: str) -> int:
        try:
            parsed = parse_quantity(resource, text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None
        if parsed < (2**20 if resource == MEMORY else 1):
            raise ArgumentTypeError(f"{text!r} is too little for a node; is the unit missing?")
        return parsed

    return amount


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise ArgumentTypeError(f"{text!r} is not a number of pods")
    return int(text)


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _taint(text: str) -> Taint:
    if not (match := re.fullmatch(r"([^=:]+)(?:=([^:]*))?:(NoSchedule|NoExecute|PreferNoSchedule)", text)):
        raise ArgumentTypeError(f"{text!r} is not a taint such as gpu=true:NoSchedule")
    return Taint(match[1], match[2] or "", match[3])
