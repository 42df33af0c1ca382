"""What stands in the way of resizing in place: the judgements of `daemonfit doctor`."""
