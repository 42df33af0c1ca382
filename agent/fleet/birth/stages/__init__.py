"""What a wish is held to, on its way to a size."""
