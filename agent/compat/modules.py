"""Modules that have moved: the released path, and today's."""

MODULES: dict[str, str] = {}
