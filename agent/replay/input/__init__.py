"""Recorded usage: trace files, and Prometheus."""
