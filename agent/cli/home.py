"""Finds the namespace that daemonfit is installed in, and what has been ordered there."""

from argparse import Namespace

from agent.cli.listing import Lister
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.errors import ApiError
from agent.kube.orders import parse_orders
from agent.model.control import CONTROL_NAME, Orders
from agent.model.daemon_set import AGENT_SELECTOR
from agent.model.errors import UserError
from agent.model.wording import some

DEFAULT_HOME = "daemonfit"


async def home_of(client: Client, args: Namespace) -> str:
    """The usual namespace is assumed where there is no install, or the caller may not look for one."""
    if args.home:
        return str(args.home)
    homes = await installs(client) or [DEFAULT_HOME]
    if len(homes) > 1:
        raise UserError(f"daemonfit is installed in namespaces {some(homes)}; choose one with --daemonfit-namespace")
    return homes[0]


async def installs(client: Client, namespace: str | None = None) -> list[str] | None:
    """The namespaces that have the agent's DaemonSet. None if the caller may not list DaemonSets."""
    path = paths.daemon_sets(namespace)
    try:
        agents = await client.list(path, parse_daemon_set, labelSelector=AGENT_SELECTOR)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None
    return sorted({agent.workload.namespace for agent in agents if agent.is_agent})


async def read_orders(lister: Lister, home: str) -> Orders:
    """Also those that have run out."""
    found = await lister.list(paths.config_maps(home), parse_orders, fieldSelector=f"metadata.name={CONTROL_NAME}")
    return found[0] if found else Orders()
