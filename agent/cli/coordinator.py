"""Size new DaemonSet pods and grant evictions, for the whole cluster."""

import argparse

from agent.cli.flags import address, interval, label_keys, namespace_name, share
from agent.model.policy import Autoscaler

AUTOSCALERS = {
    "auto": None,
    "none": Autoscaler.NONE,
    "karpenter": Autoscaler.KARPENTER,
    "cluster-autoscaler": Autoscaler.CLUSTER_AUTOSCALER,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="for a run outside a pod")
    parser.add_argument(
        "--namespace",
        type=namespace_name,
        default="daemonfit",
        help="where the chart is installed (default: %(default)s)",
    )
    parser.add_argument(
        "--listen",
        type=address,
        default=":9644",
        metavar="HOST:PORT",
        help="for /healthz, /readyz and /metrics (default: %(default)s)",
    )
    parser.add_argument(
        "--webhook-listen",
        type=address,
        default=":9643",
        metavar="HOST:PORT",
        help="for the API server's webhook calls, over TLS (default: %(default)s)",
    )
    parser.add_argument(
        "--pending-timeout",
        type=interval,
        default="2s",
        metavar="DURATION",
        help="how long a daemon pod may be unschedulable before a smaller one replaces it (default: %(default)s)",
    )
    parser.add_argument(
        "--autoscaler",
        choices=AUTOSCALERS,
        default="auto",
        help="the node autoscaler whose view of DaemonSets is kept true (default: %(default)s)",
    )
    parser.add_argument(
        "--max-daemon-share", type=share, metavar="PERCENT", help="the agents' cap on a node's daemons, for first pods"
    )
    parser.add_argument("--node-name", metavar="NAME", help="the Node that this replica runs on, to let its drain pass")
    parser.add_argument(
        "--history-labels",
        type=label_keys,
        default=(),
        metavar="LABEL,...",
        help="node labels to keep the history by, besides the instance type and the node pool",
    )
    parser.add_argument(
        "--mark-uninstalled", action="store_true", help="after an uninstall: set every policy to not Ready, and exit"
    )


def run(args: argparse.Namespace) -> int:
    import asyncio

    from agent.coordinator.service import CoordinatorOptions, serve
    from agent.coordinator.writers.policies import mark_uninstalled
    from agent.kube.client import load_credentials

    if args.mark_uninstalled:
        return 0 if asyncio.run(mark_uninstalled(load_credentials(args.kubeconfig))) else 1
    options = CoordinatorOptions(
        namespace=args.namespace,
        listen=args.listen,
        webhook_listen=args.webhook_listen,
        pending_timeout=args.pending_timeout,
        max_daemon_share=args.max_daemon_share,
        autoscaler=AUTOSCALERS[args.autoscaler],
        node_name=args.node_name,
        history_labels=args.history_labels,
    )
    asyncio.run(serve(load_credentials(args.kubeconfig), options))
    return 0
