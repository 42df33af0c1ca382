"""What is remembered from one step to the next."""
