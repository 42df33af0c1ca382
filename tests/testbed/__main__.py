"""python -m tests.testbed: a cluster to experiment with, the image, or a cgroup fixture."""

import argparse
import signal
import sys
from contextlib import suppress
from functools import partial

from tests.testbed import Cluster, CommandFailed, NodeSpec, Unavailable, daemonfit_image
from tests.testbed.cgroup_trees import capture_tree

progress = partial(print, file=sys.stderr, flush=True)


def node(text: str) -> NodeSpec:
    name, _, size = text.partition(":")
    try:
        return NodeSpec(name, vm=True) if size == "vm" else NodeSpec(name, memory_gib=float(size or 2))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME:GIB or NAME:vm ({error})") from None


def up(options: argparse.Namespace) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    with Cluster(options.nodes, options.version, progress) as cluster:
        if options.image:
            cluster.load_image(daemonfit_image(progress))
        print(cluster.exports, flush=True)
        progress("Ctrl-C removes the cluster")
        signal.pause()


def image(options: argparse.Namespace) -> None:
    print(daemonfit_image(progress))


def capture(options: argparse.Namespace) -> None:
    with Cluster([options.node], progress=progress) as cluster:
        print(capture_tree(cluster, options.node.name))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.testbed")
    commands = parser.add_subparsers(required=True)
    up_parser = commands.add_parser("up", help="keep a cluster up until Ctrl-C")
    up_parser.add_argument("nodes", nargs="+", type=node, metavar="NODE:GIB", help="a size of `vm` gives a QEMU node")
    up_parser.add_argument("--version", help="of Kubernetes")
    up_parser.add_argument("--image", action="store_true", help="build the daemonfit image and load it")
    up_parser.set_defaults(command=up)
    commands.add_parser("image", help="build the daemonfit image").set_defaults(command=image)
    capture_parser = commands.add_parser("capture", help="write a node's cgroup files to tests/host/trees")
    capture_parser.add_argument("node", type=node, metavar="NODE:GIB")
    capture_parser.set_defaults(command=capture)
    options = parser.parse_args()
    try:
        with suppress(KeyboardInterrupt):
            options.command(options)
    except (Unavailable, CommandFailed) as problem:
        sys.exit(f"testbed: {problem}")


if __name__ == "__main__":
    main()
