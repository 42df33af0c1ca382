"""The admission webhooks and their certificate."""
