"""What the leader writes. Each writer is run by the loop in `leader.Writer`."""
