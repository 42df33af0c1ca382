"""Sizes, times and tables as the commands print them."""

from rich.table import Table

from agent.model.quantity import CPU, GI, RESOURCES, Amounts, Resource, describe_quantity


def cpu_and_memory(amounts: Amounts) -> str:
    return " / ".join(_brief(resource, amounts.get(resource, 0)) for resource in RESOURCES)


def _brief(resource: Resource, amount: int) -> str:
    unit, suffix = (1000, "") if resource == CPU else (GI, "Gi")
    if amount >= 10 * unit:
        return f"{amount / unit:.1f}".removesuffix(".0") + suffix
    return describe_quantity(resource, amount) if amount else "-"


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds:.0f}s"


def plain_table(*headings: str) -> Table:
    """As kubectl draws one. A long cell wraps rather than loses its end."""
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table
