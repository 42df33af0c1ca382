"""Tables as the commands print them."""

from rich.table import Table


def plain_table(*headings: str) -> Table:
    """As kubectl draws one. A long cell wraps rather than loses its end."""
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table
