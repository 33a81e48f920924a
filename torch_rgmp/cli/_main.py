"""Choosing the command, and ending it with a status in place of a traceback."""

import argparse
import errno
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from torch_rgmp import __version__
from torch_rgmp._utils.messages import spelled_as
from torch_rgmp.cli import audit, compare, evaluate, explain, fit, graph, predict, refine
from torch_rgmp.cli._console import Console

_COMMANDS = (fit, predict, evaluate, explain, graph, compare, refine, audit)
_MISTAKES = (ValueError, OSError, ImportError, FloatingPointError, MemoryError)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # what a shell reports for SIGINT and SIGPIPE


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see {self.prog} --help\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rgmp", description="Learn to tag the rows of a file.")
    parser.add_argument("--version", action="version", version=f"rgmp {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        name = command.__name__.rpartition(".")[2]
        own = commands.add_parser(
            name, help=command.SUMMARY, description=command.SUMMARY, allow_abbrev=False
        )
        command.add_arguments(own)
        own.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        own.add_argument("--traceback", action="store_true", help="show where an error arose")
        flags = {a.dest: _long_flag(a) for a in own._actions if a.option_strings}
        own.set_defaults(run=command.run, flags=flags)
    return parser


def _long_flag(action: argparse.Action) -> str:
    return next(flag for flag in action.option_strings if flag.startswith("--"))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `rgmp` command.

    Args:
        argv: The arguments after `rgmp`; by default those of this process.

    Returns:
        The exit status: 0, 1 after an error, 2 for wrong usage, 130 after Ctrl-C, or 141 if the
        reader of the output has gone.
    """
    try:
        args = _parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    flags = dict(args.flags)
    if "validation" in flags:
        flags["X_val"] = flags["validation"]
    if getattr(args, "known", None):  # the reader takes a column of known tags as its labels
        flags["labels"] = "--known"
    console = Console(quiet=args.quiet)
    try:
        with console.attached(), spelled_as(flags):
            args.run(args, console)
            sys.stdout.flush()
    except KeyboardInterrupt:
        print("rgmp: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_stdout()
        return _BROKEN_PIPE
    except Exception as error:
        expected = isinstance(error, _MISTAKES) or type(error).__name__ == "OutOfMemoryError"
        if args.traceback or not expected:
            raise
        if isinstance(error, OSError) and error.errno in _FULL and _stdout_failed(error):
            error.filename = "standard output"
            _drop_stdout()
        console.error(error)
        return 1
    return 0


def _stdout_failed(error: OSError) -> bool:
    """Every other output is written through `atomic_path`, whose errors name their file."""
    return error.filename is None and sys.stdout is sys.__stdout__


def _drop_stdout() -> None:
    """Python flushes stdout again when it exits, and would report the same error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
