"""The commands for the person on call. Each gives an order, waits for the agents, and judges each pod."""
