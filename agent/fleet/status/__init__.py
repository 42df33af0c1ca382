"""What the status of policies and reports says."""
