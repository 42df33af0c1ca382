"""What a node autoscaler sees of the daemons."""
