"""The fleet's sizes summed up: the room that they free or take, and the templates to commit."""
