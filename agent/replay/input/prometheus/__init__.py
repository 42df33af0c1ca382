"""A cluster's history, from Prometheus's API."""
