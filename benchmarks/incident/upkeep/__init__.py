"""Rollouts, a quota, an upgrade and outages on full nodes, with applications Pending and no help for anybody."""
