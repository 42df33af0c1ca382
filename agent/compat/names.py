"""Names that are no longer in their released module, or in what `modules` says it became, or that mean more there.

A module that is still at its released path can only be given names that it lacks.
"""

NAMES: dict[str, dict[str, str]] = {}
