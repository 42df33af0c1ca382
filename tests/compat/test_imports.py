"""Released paths lead to today's modules, at no cost to a program that does not use them."""

import pickle
import subprocess
import sys
from importlib import import_module

import pytest

from agent.cli.main import COMMANDS
from agent.compat.modules import MODULES
from agent.compat.names import NAMES
from tests.compat.surface import modules
from tests.replay.traces import as_csv, busy_fleet
from tests.testbed.sandbox import PROJECT

PRODUCT = [name for name in modules(PROJECT) if not name.startswith("agent.compat")]


def python(code, *arguments, **options):
    """In a process that has imported nothing yet."""
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, cwd=PROJECT, **options).stdout


def test_the_product_never_loads_compat():
    code = """
import contextlib, importlib, sys
from agent.cli.main import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert main(["replay", "-", "--quiet"]) == 0
for name in sys.argv[1:]:
    importlib.import_module(name)
print("compat:", "agent.compat" in sys.modules)
"""
    output = python(code, *PRODUCT, input=as_csv(busy_fleet(3600)))
    assert output.count("usage: daemonfit") == len(COMMANDS)
    assert output.endswith("compat: False\n")


def test_a_moved_module_is_the_same_object_under_both_names():
    only_moved = {old: new for old, new in MODULES.items() if old not in NAMES}
    assert only_moved
    assert [old for old, new in only_moved.items() if import_module(old) is not import_module(new)] == []
    assert [import_module(old).__spec__.name for old in only_moved] == list(only_moved.values())


def test_a_moved_module_with_renamed_names_shares_the_others():
    old, new = import_module("agent.sizing.fleet_fit"), import_module(MODULES["agent.sizing.fleet_fit"])
    assert (old.Point, old.fit_rule) == (new.NodeNeed, new.fit_rule)
    assert {"Point", "fit_rule"} <= set(dir(old))
    before = new.LEAST_NODES
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(old, "LEAST_NODES", 99)
        assert (old.LEAST_NODES, new.LEAST_NODES) == (99, 99)
    assert before == old.LEAST_NODES == new.LEAST_NODES


def test_no_entry_of_the_tables_is_hidden_by_todays_code():
    assert set(MODULES) & set(PRODUCT) == set()
    in_place = set(NAMES) & set(PRODUCT)
    assert [
        (module, name) for module in in_place for name in NAMES[module] if name in vars(import_module(module))
    ] == []


def test_every_moved_module_can_be_had_from_its_package(released):
    code = """
import sys
for name in sys.argv[1:]:
    package, _, module = name.rpartition(".")
    exec(f"from {package} import {module} as found")
    assert found is sys.modules.get(name), f"importing {name} would replace a name that its package uses"
"""
    python(code, *(name for name in released["python"] if name not in PRODUCT))


@pytest.mark.parametrize(
    "code",
    [
        "import agent.sizing; agent.sizing.history.ContainerHistory",
        "from agent.daemon.options import *; Options, AgentOptions",
        "from agent.sizing.fleet_fit import *; Point, fit_rule",
        "import runpy; runpy.run_module('agent.replay.text', run_name='__main__')",
    ],
)
def test_other_ways_to_import(code):
    assert python(f"{code}; print('done')") == "done\n"


def test_a_pickle_of_released_names_loads():
    instance = pickle.loads(b"cagent.replay.trace\nInstance\n(Vlogs\nVa\ntR.")
    assert (instance.workload, instance.node) == ("logs", "a")
    options = pickle.loads(b"cagent.replay.command\nOptions\n.")(trace="-")
    assert pickle.loads(pickle.dumps(options)) == options


@pytest.mark.parametrize(
    "module", ["agent.sizing", "agent.daemon.options", "agent.replay.text", "agent.sizing.fleet_fit"]
)
def test_what_never_was_is_missing_as_usual(module):
    with pytest.raises(ModuleNotFoundError, match=module):
        import_module(f"{module}.nothing")
    with pytest.raises(AttributeError, match="has no attribute 'nothing'"):
        _ = import_module(module).nothing
    with pytest.raises(ImportError, match="cannot import name 'nothing'"):
        exec(f"from {module} import nothing")
