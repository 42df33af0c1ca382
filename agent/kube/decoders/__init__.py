"""Decoders from the API's objects to the model's."""
