"""What a size must fit into: the policy, LimitRanges, the QoS class and the node's room."""
