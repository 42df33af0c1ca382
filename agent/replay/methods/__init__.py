"""The ways of sizing that a replay compares."""
