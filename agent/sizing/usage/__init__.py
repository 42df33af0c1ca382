"""What a container has used, and what that calls for."""
