"""Reads the containers' cgroups: samples, kills and climbs."""
