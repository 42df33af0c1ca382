"""One decision: whether usage, an order or a restore sizes the pod, and what comes of that."""
