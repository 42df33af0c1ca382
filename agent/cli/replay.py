"""`daemonfit replay`: compare daemonfit with other ways of sizing on a recorded usage trace."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from agent.cli.flags import add_jobs_argument, duration
from agent.model.errors import UserError
from agent.model.quantity import CPU, MEMORY, Resource, parse_quantity

LARGEST_BIRTH = 2**50


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "trace",
        metavar="TRACE",
        help="CSV, plain or gzip, with the columns time, workload, node, cpu_cores and memory_bytes; - is stdin",
    )
    add("--sizes", metavar="OUT.csv", help="write daemonfit's size during each row")
    add("--json", metavar="OUT.json", nargs="?", const="-", help="write the scores as JSON; without a file, to stdout")
    add("--html", metavar="OUT.html", help="write a self-contained report that draws use against size")
    add("--birth-cpu", metavar="CPU", default="100m", help="each instance's first CPU request (default: %(default)s)")
    add("--birth-memory", metavar="MEMORY", default="128Mi", help="its first memory request (default: %(default)s)")
    add("--tight-nodes", action="store_true", help="decide as on nodes where freed room is likely to be taken")
    add("--growth-delay", type=duration, default=0.0, metavar="TIME", help="delay every method's increases, as by 6h")
    add("--decimal", choices=("point", "comma"), help="the decimal mark (default: as in the cpu_cores column)")
    add("--encoding", type=_encoding, metavar="NAME", help="the trace's, such as cp1251 (default: Unicode or cp1252)")
    add("--skip-missing", action="store_true", help="leave out rows with an empty or NaN reading instead of stopping")
    add("--quiet", action="store_true", help="show no progress")
    add_jobs_argument(parser)


def run(args: Namespace) -> int:
    from agent.replay.command import ReplayOptions, replay
    from agent.replay.input.rows import Decimal
    from agent.replay.methods.sizer import Requests
    from agent.replay.play import Nodes
    from agent.replay.processes import default_jobs

    options = ReplayOptions(
        trace=args.trace,
        sizes=args.sizes,
        json=args.json,
        html=args.html,
        birth=Requests(_birth(CPU, args.birth_cpu), _birth(MEMORY, args.birth_memory)),
        decimal=Decimal(args.decimal) if args.decimal else None,
        skip_missing=args.skip_missing,
        quiet=args.quiet,
        encoding=args.encoding,
        nodes=Nodes(args.tight_nodes, args.growth_delay),
        jobs=args.jobs or default_jobs(),
    )
    replay(options)
    return 0


def _encoding(name: str) -> str:
    try:
        "time".encode(name)
    except (LookupError, ValueError):
        raise ArgumentTypeError(f"{name!r} is not an encoding such as utf-8, cp1251 or shift_jis") from None
    return name


def _birth(resource: Resource, quantity: str) -> int:
    try:
        amount = parse_quantity(resource, quantity)
    except ValueError as error:
        raise UserError(f"--birth-{resource}: {error}") from None
    if not 0 < amount <= LARGEST_BIRTH:
        raise UserError(f"--birth-{resource}: {quantity} is too {'large' if amount else 'small'} for a request")
    return amount
