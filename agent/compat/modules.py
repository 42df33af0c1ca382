"""Modules that have moved: the released path, and today's."""

MODULES: dict[str, str] = {
    "agent.sizing.bounds": "agent.sizing.constraints.bounds",
    "agent.sizing.climb": "agent.sizing.usage.climb",
    "agent.sizing.demand": "agent.sizing.usage.demand",
    "agent.sizing.demand_cpu": "agent.sizing.usage.demand_cpu",
    "agent.sizing.demand_memory": "agent.sizing.usage.demand_memory",
    "agent.sizing.demand_week": "agent.sizing.usage.demand_week",
    "agent.sizing.fit": "agent.sizing.constraints.fit",
    "agent.sizing.fleet_fit": "agent.sizing.node_rules.selection",
    "agent.sizing.fleet_line": "agent.sizing.node_rules.line",
    "agent.sizing.fleet_model": "agent.sizing.node_rules.learning",
    "agent.sizing.frames": "agent.sizing.constraints.frames",
    "agent.sizing.history": "agent.sizing.usage.history",
    "agent.sizing.kills": "agent.sizing.usage.kills",
    "agent.sizing.limit_range": "agent.sizing.constraints.limit_range",
    "agent.sizing.memory": "agent.sizing.usage.memory",
    "agent.sizing.prior": "agent.sizing.node_rules.prior",
    "agent.sizing.record": "agent.sizing.state.record",
    "agent.sizing.room": "agent.sizing.constraints.room",
    "agent.sizing.share": "agent.sizing.constraints.share",
}
