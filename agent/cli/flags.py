"""Parses the values of flags, and reads their environment variables."""

import argparse
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Mapping

from agent.model.errors import UserError

ENV_PREFIX = "DAEMONFIT_"

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|d)"
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


def duration(text: str) -> float:
    """Returns the seconds of a duration in Go's notation."""
    if text != "0" and not re.fullmatch(f"(?:{_PART})+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 10s, 5m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))


def interval(text: str) -> float:
    if (seconds := duration(text)) < 0.1:
        raise argparse.ArgumentTypeError(f"{text!r} is too short; the least is 100ms")
    return seconds


def share(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?%", text) or not 0 < float(text[:-1]) <= 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 30%")
    return float(text[:-1]) / 100


def address(text: str) -> tuple[str | None, int]:
    """Returns the host and the port. No host means every interface."""
    host, colon, port = text.rpartition(":")
    if not colon or not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT or :PORT")
    return host.strip("[]") or None, int(port)


def namespace_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a namespace")
    return text


def label_key(text: str) -> str:
    if not re.fullmatch(r"([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the key of a label, such as karpenter.sh/nodepool")
    return text


def label_keys(text: str) -> tuple[str, ...]:
    return tuple(map(label_key, names(text)))


def names(text: str) -> tuple[str, ...]:
    """Splits a list at its commas, and keeps each name once."""
    if not (found := tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))):
        raise argparse.ArgumentTypeError(f"{text!r} names nothing; give names with commas between them")
    return found


def price(text: str) -> float:
    if not re.fullmatch(r"([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)([eE]-[0-9]{1,2})?", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a price such as 0.04, with a point and no currency")
    return float(text)


class WithoutVariable(argparse.Action):
    """Stores a flag whose name means something else to other commands, and so leaves the variable to those."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        setattr(args, self.dest, value)


def read_environment(parser: argparse.ArgumentParser, environment: Mapping[str, str]) -> None:
    """Makes DAEMONFIT_<FLAG> the default of each of the parser's flags."""
    for action in parser._actions:
        flag = next((option for option in action.option_strings if option.startswith("--")), None)
        if flag is None or flag == "--help" or isinstance(action, WithoutVariable):
            continue
        name = ENV_PREFIX + flag[2:].upper().replace("-", "_")
        if text := environment.get(name):
            action.default, action.required = _convert(action, name, text), False


def _convert(action: argparse.Action, name: str, text: str) -> object:
    if action.nargs == 0:
        if text.lower() not in _SWITCHES:
            raise UserError(f"{name}: {text!r} is neither true nor false")
        return action.const if _SWITCHES[text.lower()] else action.default
    try:
        value = action.type(text) if callable(action.type) else text
    except (argparse.ArgumentTypeError, ValueError) as error:
        raise UserError(f"{name}: {error}") from None
    if action.choices and value not in action.choices:
        raise UserError(f"{name}: {text!r} is not one of {', '.join(map(str, action.choices))}")
    return value


def add_jobs_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=positive, metavar="N", help="processes to replay in (default: one for each core)"
    )


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)
