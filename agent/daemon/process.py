"""The agent as a process: its connections, its signals and its end."""

import asyncio
import signal
import sys
from asyncio.sslproto import SSLProtocol
from contextlib import closing, suppress

from prometheus_client import disable_created_metrics

from agent import __version__
from agent.daemon.node_agent import Agent
from agent.daemon.options import AgentOptions
from agent.daemon.publish.metrics import Counters
from agent.daemon.web.server import serving
from agent.host.output import LineWriter
from agent.kube.client import Client
from agent.kube.credentials import load_credentials

MAX_LOOKUPS = 2
"""Each takes a connection, and the heap keeps the size that a burst of connections gave it."""
TLS_BUFFER_BYTES = 2**14
"""One TLS record. asyncio's default is 256 KiB for each connection, and every watch has its own."""


async def run_agent(options: AgentOptions) -> None:
    """Returns after SIGTERM or SIGINT, with the history saved."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    SSLProtocol.max_size = TLS_BUFFER_BYTES
    counters, credentials = Counters(), load_credentials(options.kubeconfig)
    with closing(LineWriter(sys.stdout.fileno())) as out:
        async with Client(credentials, f"daemonfit-agent/{__version__}", counters.count_request, MAX_LOOKUPS) as client:
            agent = Agent(options, client, counters, out)
            async with serving(agent, counters.registry, *options.listen):
                running = asyncio.create_task(agent.run())
                for number in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(number, _stop, running)
                with suppress(asyncio.CancelledError):
                    await running


def _stop(running: asyncio.Task[None]) -> None:
    """A second signal must not cut the last checkpoint short."""
    if not running.cancelling():
        running.cancel()
