"""Rules that give a size from a node's facts."""
