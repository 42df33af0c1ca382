"""Rules that give a size from a node's facts. The node agent loads only `prior`, and so no statistics."""
