"""The same script on a full node with daemonfit, and on its twin without."""
