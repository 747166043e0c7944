"""Interprets ropekit's sm_90 machine code, checks the bytes that it writes, and counts what it costs.

The status is 1 if a case is wrong, cannot run, or is over its budget.
"""

import argparse
import json
import sys
from dataclasses import asdict
from fnmatch import filter as matching
from pathlib import Path
from tempfile import TemporaryDirectory

from . import report
from .binary import Program
from .cases import CASES, GROUPS, PEERS, Case
from .errors import MeterError
from .verdict import Verdict, judge


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/meter", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="CASE",
        help=f"a name or pattern from bench/meter/cases.py, a group ({', '.join(GROUPS)}), "
        "or keys from bench/meter/keys.hpp, as in 'tokens=64 dtype=f16'",
    )
    parser.add_argument(
        "--peers", action="store_true", help="add the peers' cases; alone, print the manual's table"
    )
    parser.add_argument("--all-blocks", action="store_true", help="run every block of a large launch too")
    parser.add_argument("--json", action="store_true", help="print a list with an object for each case")
    parser.add_argument(
        "--build", type=Path, default="build/dev", help="CMake's folder (default: %(default)s)"
    )
    return parser.parse_intermixed_args()


def _chosen(names: list[str], known: dict[str, Case]) -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for name in names:
        if "=" in name:
            cases[name] = Case(name)
        elif name in GROUPS:
            cases |= GROUPS[name]
        elif found := matching(known, name):
            cases |= {key: known[key] for key in found}
        elif matching(PEERS, name):
            raise MeterError(f"{name} runs a peer's kernel, so add --peers")
        else:
            raise MeterError(f"no case is called {name}; there are {', '.join(known)}")
    return cases


def main() -> int:
    arguments = _arguments()
    compares = arguments.peers and not arguments.names
    cases = _chosen(
        report.COMPARED if compares else arguments.names or ["*"], CASES | PEERS if arguments.peers else CASES
    )
    driver = "bench/peers/meter_driver_with_peers" if arguments.peers else "bench/meter/meter_driver"
    progress = sys.stderr if compares or arguments.json else sys.stdout
    verdicts: dict[str, Verdict] = {}
    with TemporaryDirectory() as folder:
        program = Program(arguments.build / driver, Path(folder))
        print(report.HEADING, file=progress)
        for name, case in cases.items():
            verdicts[name] = judge(name, case, program, arguments.all_blocks)
            print(*report.lines(verdicts[name]), sep="\n", file=progress, flush=True)
    if arguments.json:
        print(json.dumps([asdict(verdict) for verdict in verdicts.values()], indent=1))
    elif compares:
        print(report.comparison(verdicts))
    return 1 if any(verdict.failures for verdict in verdicts.values()) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MeterError as error:
        sys.exit(f"meter: {error}")
