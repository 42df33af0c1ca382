"""The size at which a new pod starts."""
