"""YAML that kubectl and Helm read as it was meant."""

import re
from typing import Any

import yaml

_NO_STRING_IN_GO = re.compile(r"[yYnN]$|[-+]?\.?[0-9][-+.0-9a-fA-FoOxX_]*$")
"""Go's parser takes `n` for false and `12e45` for a number, where PyYAML sees strings that need no quotes."""


class _Dumper(yaml.SafeDumper):
    """Quotes a string that would be read as something else."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _NO_STRING_IN_GO, None)


def to_yaml(plain: object, **options: Any) -> str:
    """Writes values of JSON's types, and keeps the order of keys."""
    return str(yaml.dump(plain, Dumper=_Dumper, sort_keys=False, **options))
