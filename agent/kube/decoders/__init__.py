"""One decoder for each kind of API object."""
