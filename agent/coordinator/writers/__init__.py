"""What the leader writes: grants, conditions and the status of policies."""
