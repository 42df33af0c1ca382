"""A replay's result, for people and spreadsheets."""
