"""What only the commands work out, with no I/O and no clock."""
