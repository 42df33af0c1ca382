"""What no single node can decide. Pure: no I/O and no clock."""
