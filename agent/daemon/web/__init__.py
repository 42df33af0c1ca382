"""The agent's read-only HTTP endpoints."""
