"""What the agent tells others: audit lines, Events, metrics and its NodeReport."""
