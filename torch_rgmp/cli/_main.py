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
# What a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see {self.prog} --help\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rgmp", description="Learn to tag the rows of a file.")
    parser.add_argument("--version", action="version", version=f"rgmp {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(
            name, help=command.SUMMARY, description=command.SUMMARY, allow_abbrev=False
        )
        command.add_arguments(subparser)
        subparser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        subparser.add_argument("--traceback", action="store_true", help="show where an error arose")
        subparser.set_defaults(run=command.run, flags=_long_flags(subparser))
    return parser


def _long_flags(parser: argparse.ArgumentParser) -> dict[str, str]:
    """The flag of each option, by the keyword that it is stored under."""
    return {
        action.dest: next(flag for flag in action.option_strings if flag.startswith("--"))
        for action in parser._actions
        if action.option_strings
    }


def _flags_in_messages(args: argparse.Namespace) -> dict[str, str]:
    """How the library's messages are to name each of its arguments."""
    flags = dict(args.flags)
    if "validation" in flags:
        flags["X_val"] = flags["validation"]
    if getattr(args, "known", None):  # the reader takes a column of known tags as its labels
        flags["labels"] = "--known"
    return flags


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
    console = Console(quiet=args.quiet)
    try:
        with console.attached(), spelled_as(_flags_in_messages(args)):
            args.run(args, console)
            sys.stdout.flush()
    except KeyboardInterrupt:
        print("rgmp: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_stdout()
        return _BROKEN_PIPE
    except Exception as error:
        is_out_of_memory = type(error).__name__ == "OutOfMemoryError"  # torch's, not imported here
        if args.traceback or not (isinstance(error, _MISTAKES) or is_out_of_memory):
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
