"""Prints the install without Helm: install.yaml, which is rendered from the chart, with the user's values put in."""

import argparse
import asyncio
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from agent.cli import run as agent_command
from agent.cli.failures import describe_failure
from agent.cli.flags import namespace_name
from agent.cli.kubectl import add_cluster_arguments, add_repeatable_argument, connect
from agent.cli.listing import DEFAULT_HOME
from agent.kube.errors import ApiError
from agent.kube.net import VERSIONS, served_net_version
from agent.model.errors import UserError

log = logging.getLogger(__name__)

DAEMONSET = Path(__file__).parents[2] / "daemonset"
"""The same in a checkout and in a wheel."""

ASK_SECONDS = 5
_NET_VERSIONS = {version.rpartition("/")[2]: version for version in VERSIONS}
_CRD = "CustomResourceDefinition"
_NAME = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?:(?:[A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?/)?{_NAME}(?:/{_NAME})*"
    r"(?::\w[-\w.]{0,127})?(?:@[a-z0-9]+:[0-9a-f]{32,})?",
    re.ASCII,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--namespace", type=namespace_name, default=DEFAULT_HOME, metavar="NAME", help="default: %(default)s")
    either = parser.add_mutually_exclusive_group().add_argument
    either(
        "--with-namespace",
        action="store_true",
        help=f"print the Namespace, labelled privileged, though it is not {DEFAULT_HOME}",
    )
    either("--no-namespace", action="store_true", help="leave the Namespace out, as for `kubectl delete`")
    add("--image", type=_image, metavar="REF", help="daemonfit's image, where your nodes can pull it")
    add_repeatable_argument(
        parser, "--agent-arg", parse=str, metavar="FLAG", help="a flag of `daemonfit run`: --agent-arg=--dry-run"
    )
    add(
        "--admission-net",
        choices=("auto", *_NET_VERSIONS, "none"),
        default="auto",
        help="the API version of its MutatingAdmissionPolicy (default: the cluster is asked which it serves)",
    )
    add_cluster_arguments(parser, namespaced=False)
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--crds", action="store_true", help="print only the CRDs")
    instead("--chart-dir", action="store_true", help="print the path of the Helm chart, which takes many more values")


def run(args: argparse.Namespace) -> int:
    source = DAEMONSET / "install.yaml"
    if not source.exists():
        raise UserError("the image does not carry the chart; run this command from the wheel or a checkout")
    if args.chart_dir:
        print(DAEMONSET / "chart")
        return 0
    # Nodes keep each scalar's quotes. Loaded values would not, and kubectl reads `y` or `1e3` otherwise than PyYAML.
    objects: list[Node] = list(yaml.compose_all(source.read_bytes(), yaml.SafeLoader))
    if args.crds:
        objects = [each for each in objects if _at(each, "kind").value == _CRD]
    elif args.image:
        _warn_of_unknown(args.agent_arg)
        if not _prints_namespace(args):
            objects = [each for each in objects if _at(each, "kind").value != "Namespace"]
        for each in objects:
            _fill_in(each, args.namespace, args.image, args.agent_arg)
        objects += _admission_net(args)
    else:
        raise UserError("--image is needed, such as --image registry.example.com/daemonfit:TAG")
    sys.stdout.write(yaml.serialize_all(objects, explicit_start=True, width=120))
    return 0


def _prints_namespace(args: argparse.Namespace) -> bool:
    """Applying it makes the namespace privileged, and deleting it deletes all that is in it."""
    if args.no_namespace or args.with_namespace or args.namespace == DEFAULT_HOME:
        return not args.no_namespace
    log.warning(
        "the namespace %s is left out: it must exist, and admit the agent's host paths. "
        "If it is for daemonfit alone, pass --with-namespace",
        args.namespace,
    )
    return False


def _admission_net(args: argparse.Namespace) -> list[Node]:
    version = asyncio.run(_served(args)) if args.admission_net == "auto" else _NET_VERSIONS.get(args.admission_net)
    if version is None:
        return []
    objects: list[Node] = list(yaml.compose_all((DAEMONSET / "admission-net.yaml").read_bytes(), yaml.SafeLoader))
    for each in objects:
        if _at(each, "kind").value.startswith("MutatingAdmissionPolicy"):
            _set(_at(each, "apiVersion"), version)
    return objects


async def _served(args: argparse.Namespace) -> str | None:
    """Manifests may be printed far from any cluster, and those without the net can be applied to all."""
    try:
        async with connect(args) as client, asyncio.timeout(args.request_timeout or ASK_SECONDS):
            return await served_net_version(client.get)
    except (UserError, ApiError, OSError, ValueError) as error:
        log.warning(
            "the admission net is left out, as the cluster could not be asked (%s). "
            "For Kubernetes 1.36 or later, pass --admission-net=v1",
            "it timed out" if isinstance(error, TimeoutError) else describe_failure(error),
        )
        return None


def _image(text: str) -> str:
    if not _IMAGE.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an image such as registry.example.com/daemonfit:TAG")
    return text


def _warn_of_unknown(agent_args: Sequence[str]) -> None:
    """This is no error, because the image may be newer than this command."""
    parser = argparse.ArgumentParser()
    agent_command.add_arguments(parser)
    for flag in (text.partition("=")[0] for text in agent_args if text.startswith("--")):
        if flag not in parser._option_string_actions:
            log.warning("`daemonfit run` has no flag %r, so the agents may not start", flag)


def _fill_in(manifest: Node, namespace: str, image: str, agent_args: Sequence[str]) -> None:
    kind = _at(manifest, "kind").value
    if kind == _CRD:
        return
    if kind == "Namespace":
        _set(_at(manifest, "metadata", "name"), namespace)
    for fields in _mappings(manifest):
        if "namespace" in fields:
            _set(fields["namespace"], namespace)
        if "name" in fields and fields["name"].value == "DAEMONFIT_NAMESPACE":
            _set(fields["value"], namespace)
        if "image" in fields:
            _set(fields["image"], image)
            if fields["name"].value == "agent":
                fields["args"].value += [ScalarNode("tag:yaml.org,2002:str", text, style='"') for text in agent_args]


def _set(node: Node, text: str) -> None:
    assert isinstance(node, ScalarNode)
    node.value, node.style = text, '"'


def _fields(node: Node) -> dict[str, Node]:
    return {key.value: child for key, child in node.value}


def _at(node: Node, *path: str) -> Node:
    for key in path:
        node = _fields(node)[key]
    return node


def _mappings(node: Node) -> Iterator[dict[str, Node]]:
    if isinstance(node, MappingNode):
        yield (fields := _fields(node))
        for child in fields.values():
            yield from _mappings(child)
    elif isinstance(node, SequenceNode):
        for child in node.value:
            yield from _mappings(child)
