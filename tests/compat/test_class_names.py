import ast
from collections import defaultdict

from tests.testbed.sandbox import PROJECT


def test_no_class_name_is_defined_twice_outside_compat():
    places = defaultdict(list)
    for path in (PROJECT / "agent").rglob("*.py"):
        if not path.is_relative_to(PROJECT / "agent/compat"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(str(path.relative_to(PROJECT)))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
