"""Run the node agent."""

import argparse
import asyncio
from pathlib import Path

from agent.cli.flags import address, duration, interval, share
from agent.model.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, defaults = parser.add_argument, Settings()
    add("--node-name", required=True, metavar="NAME", help="the Node that this agent runs on")
    add("--kubeconfig", metavar="FILE", help="default: the pod's service account, else $KUBECONFIG or ~/.kube/config")
    add("--cgroup-root", type=Path, default="/sys/fs/cgroup", metavar="DIR", help="the host's cgroups (%(default)s)")
    add("--state-dir", type=Path, default="/var/lib/daemonfit", metavar="DIR", help="keeps the history (%(default)s)")
    add("--listen", type=address, default="127.0.0.1:9642", metavar="HOST:PORT", help="for HTTP (%(default)s)")
    add("--dry-run", action="store_true", help="decide and log, but change no pod")
    add("--namespace", default="daemonfit", metavar="NAME", help="where daemonfit is installed (%(default)s)")
    add("--max-daemon-share", type=share, metavar="PERCENT", help="of allocatable, beyond which no daemon grows")
    add("--spend-requested-memory", action="store_true", help="raise limits into what others request but do not use")
    add("--no-coordinator", action="store_true", help="do not count on the admission net, whatever a status says")
    for name, kind, description in (
        ("sample_interval", interval, "time between readings of each container"),
        ("warmup", duration, "usage that a revision must show before it shrinks, or its CPU request grows"),
        ("cooldown", duration, "rest after a resize; growing memory does not wait for it"),
        ("resize_timeout", duration, "how long a resize may stay deferred or unfinished"),
        ("quiet_period", duration, "time without new pods on the node before a system-critical pod grows"),
    ):
        flag, default = "--" + name.replace("_", "-"), f"{getattr(defaults, name):g}s"
        add(flag, type=kind, default=default, metavar="TIME", help=f"{description} (%(default)s)")


def run(args: argparse.Namespace) -> int:
    from agent.daemon.node_agent import run_agent
    from agent.daemon.reconciler import AgentOptions

    options = AgentOptions(
        node_name=args.node_name,
        kubeconfig=args.kubeconfig,
        cgroup_root=args.cgroup_root,
        state_dir=args.state_dir,
        listen=args.listen,
        dry_run=args.dry_run,
        namespace=args.namespace,
        max_daemon_share=args.max_daemon_share,
        spend_requested_memory=args.spend_requested_memory,
        has_coordinator=not args.no_coordinator,
        settings=Settings(**{name: getattr(args, name) for name in Settings.__struct_fields__}),
    )
    asyncio.run(run_agent(options))
    return 0
