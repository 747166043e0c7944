"""The `ropekit` command. It exits with 0, with 1 for a negative answer, and with 2 for bad input."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import ropekit
from ropekit.cli import decay, inspect, plot, theta, verify
from ropekit.cli.output import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="ropekit", description="Inspect, check and draw rotary position embeddings.")
    parser.add_argument("--version", action="version", version=f"ropekit {ropekit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (inspect, verify, decay, theta, plot):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    args = parser.parse_args(arguments)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has what it wanted. Python flushes once more at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        print(f"ropekit {args.command}: {printable(str(error))}", file=sys.stderr)
        return 2
    return status
