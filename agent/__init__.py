"""daemonfit sizes each DaemonSet pod for its own node."""

__version__ = "0.3.0"
