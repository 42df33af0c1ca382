"""What `report`, `estimate` and `export` share: reading a fleet's figures, and showing them."""
