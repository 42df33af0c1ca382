"""One run of `daemonfit replay`, from its files to its files."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import IO, cast

from msgspec import Struct

from agent.model.errors import UserError
from agent.replay.input.rows import Decimal, Rows
from agent.replay.input.trace import Trace
from agent.replay.methods.sizer import Requests
from agent.replay.output import RowProgress, SizeLog, print_summary, summarize
from agent.replay.play import DEFAULT_BIRTH, ROOMY, Nodes, play

STANDARD_STREAM = "-"


class ReplayOptions(Struct, frozen=True, kw_only=True):
    trace: str
    sizes: str | None = None
    json: str | None = None
    html: str | None = None
    birth: Requests = DEFAULT_BIRTH
    decimal: Decimal | None = None
    skip_missing: bool = False
    quiet: bool = False
    encoding: str | None = None
    nodes: Nodes = ROOMY
    jobs: int = 1


def replay(options: ReplayOptions) -> None:
    outputs = [output for output in (options.sizes, options.json, options.html) if output is not None]
    _check_outputs(options.trace, outputs)
    with ExitStack() as stack:
        trace = stack.enter_context(Trace())
        sizes = stack.enter_context(SizeLog()) if options.sizes else None
        with RowProgress(options.quiet) as progress:

            def on_rows(rows: Rows) -> None:
                progress.advance(len(rows.lines))
                if sizes:
                    sizes.add_rows(rows)

            with _reading(options.trace) as raw:
                trace.read(raw, options.decimal, options.skip_missing, encoding=options.encoding, on_rows=on_rows)
            progress.begin("Replaying", len(trace))
            draw, on_size = options.html is not None, sizes.add_size if sizes else None
            players = play(trace, options.birth, draw, on_size, options.nodes, options.jobs, progress.advance)

        summary = summarize(_display_name(options.trace), trace, players, options.birth, options.nodes)
        if STANDARD_STREAM not in outputs:
            _reconfigure_stdout()
            print_summary(summary)
        if options.sizes and sizes:
            with _writing(options.sizes) as out:
                sizes.write(out)
        if options.json:
            with _writing(options.json) as out:
                out.write(summary.as_json())
        if options.html:
            from agent.replay.report import render_report  # Jinja takes long to load.

            with _writing(options.html) as out:
                out.write(render_report(summary, players))


def _display_name(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else os.fsencode(Path(path).name).decode(errors="replace")


def _reconfigure_stdout(encoding: str | None = None) -> None:
    """Names may hold characters that the locale lacks."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def _check_outputs(trace: str, outputs: list[str]) -> None:
    """Before the work, so that a slip costs neither the wait nor the trace."""
    if outputs.count(STANDARD_STREAM) > 1:
        raise UserError("only one of --sizes, --json and --html can go to standard output")
    taken = {Path(trace).resolve(): "the trace"}
    for output in outputs:
        if output == STANDARD_STREAM:
            continue
        path = Path(output).resolve()
        if path in taken:
            raise UserError(f"cannot write {output}: it is also {taken[path]}")
        if path.is_dir() or not path.parent.is_dir():
            raise UserError(f"cannot write {output}: {'it is a folder' if path.is_dir() else 'no such folder'}")
        taken[path] = "another output"


@contextmanager
def _reading(path: str) -> Iterator[BufferedReader]:
    try:
        if path == STANDARD_STREAM:
            yield cast(BufferedReader, sys.stdin.buffer)
        else:
            with Path(path).open("rb") as raw:
                yield raw
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{_display_name(path)}: {error}") from None


@contextmanager
def _writing(path: str) -> Iterator[IO[str]]:
    try:
        if path == STANDARD_STREAM:
            _reconfigure_stdout(encoding="utf-8")
            yield sys.stdout
            sys.stdout.flush()
        else:
            with Path(path).open("w", encoding="utf-8", newline="") as out:
                yield out
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
