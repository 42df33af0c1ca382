"""`daemonfit explain`: why a pod has its size and what happens next, or how a DaemonSet's sizes differ by node."""
