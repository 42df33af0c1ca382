import argparse

import pytest

from agent.cli.coordinator import add_arguments


def parse(*flags):
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_arguments(parser)
    return parser.parse_args(flags)


def test_addresses_and_durations():
    args = parse("--webhook-listen=[::1]:8443")
    assert (args.listen, args.webhook_listen, args.pending_timeout) == ((None, 9644), ("::1", 8443), 2)


@pytest.mark.parametrize(
    "flag", ["--listen=9644", "--listen=:70000", "--pending-timeout=soon", "--namespace=a/b", "--autoscaler=keda"]
)
def test_a_bad_value_names_its_flag(flag):
    with pytest.raises(argparse.ArgumentError, match=flag.partition("=")[0]):
        parse(flag)
