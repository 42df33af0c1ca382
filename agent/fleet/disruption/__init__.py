"""Whether a pod may be evicted or restarted, and the budget for that."""
