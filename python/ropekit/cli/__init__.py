"""The `ropekit` command. It exits with 0, with 1 for a negative answer, and with 2 for bad input."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, TextIO

import ropekit
from ropekit.cli import attention, context, decay, inspect, plot, theta, verify
from ropekit.cli.interrupts import end_on_ctrl_c
from ropekit.cli.output import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}\n")

    def _print_message(self, message: str, file: Any = None) -> None:
        # argparse ignores a failed write, so --help and --version would not report a full disk.
        print(message, end="", file=file, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ropekit", description="Inspect, check and draw rotary position embeddings.")
    parser.add_argument("--version", action="version", version=f"ropekit {ropekit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (inspect, verify, decay, theta, plot, attention, context):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    # A caller that passes arguments is a program of its own, and keeps its KeyboardInterrupt.
    if arguments is None:
        end_on_ctrl_c()
    name = "ropekit"
    try:
        args = _parser().parse_args(arguments)
        name = f"ropekit {args.command}"
        if sys.stdout is None:
            raise OSError("standard output is closed")
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        return 141  # The reader has what it wanted.
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        with suppress(OSError):  # Standard error may lie on the same full disk.
            print(f"{name}: {printable(str(error))}", file=sys.stderr)
        return 2
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            _drop_unwritable(stream)
    return status


def _drop_unwritable(stream: TextIO) -> None:
    """Python flushes once more at exit, where a failure would add its own message and status."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
