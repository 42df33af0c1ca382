"""What the demo shows, and how it prints."""

import time

from rich.console import Console
from rich.table import Table

from agent.model.quantity import CPU, GI, MEMORY, describe_quantity
from agent.model.settings import Settings

NAME = "log-shipper"
NODES = {"small": 2 * GI, "large": 8 * GI}
USED_MEBIBYTES = {"small": 40, "large": 420}
REQUESTS = {"cpu": "100m", "memory": "256Mi"}
LIMITS = {"memory": "448Mi"}
SETTINGS = Settings(sample_interval=1, warmup=10, cooldown=5)

console = Console(highlight=False, markup=False)
_started = time.monotonic()


def step(message):
    console.print(f"[{time.monotonic() - _started:4.0f} s] {message}", style="dim", soft_wrap=True)


def show_pods(title, rows):
    """Each row is a node's name, the container's size, its memory in use and its restarts."""
    table = Table("Node", "Memory used", "Request", "Limit", "CPU request", "Restarts", title=title)
    for node, size, used, restarts in rows:
        memory = (describe_quantity(MEMORY, amount) for amount in (used, size.requests[MEMORY], size.limits[MEMORY]))
        shape = f"{node} ({describe_quantity(MEMORY, NODES[node])})"
        table.add_row(shape, *memory, describe_quantity(CPU, size.requests[CPU]), str(restarts))
    console.print()
    console.print(table)
    console.print()


def explain_reserve():
    console.print(
        "Each pod requests more than it uses. The quiet one keeps a reserve for bursts, since quiet days do not show"
        " what a daemon needs when its back end stalls. That is half of its headroom, and less once the fleet shows"
        " that the template was sized for busier nodes. The busy one has outgrown its template, and its request grows"
        " so that the memory is there for it. With `reservePercent: 0` in the policy, requests follow need alone."
    )
    console.print()


def show_decision(node, event, reason, message):
    style = "green" if event in ("resize", "verified") else ""
    console.print(f"  {node:5}  {event:8}  {reason:10}  {message}", style=style, soft_wrap=True)
