"""What the agent knows of its cluster: watched, or looked up when it is needed."""
