"""Prints each table, and writes copies of the manual's pages with the new tables in place of the old."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.report import native_tables

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("performance.md", "peers.md")
PYTHON_BENCHMARKS = (
    "attention_mass",
    "decay_torch",
    "diffusion",
    "diffusion_model",
    "page_formats",
    "rotation_share",
    "threads",
)
# Of these tables, a page shows only the rows that match.
SHOWN_ROWS = {
    "diffusion": r"into new tensors \| (patched \||diffusers|a copy)|backward",
    "call_overhead": r"\(q, k, ids\)|norm|cache",
    "page_formats": r"\| 2,048 \|",
}


def output_of(module: str, *arguments: object) -> str:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def tables(build: Path) -> dict[str, Callable[[], str]]:
    return {
        **{name: partial(make, build) for name, make in native_tables.TABLES.items()},
        **{name: partial(output_of, f"bench.python.{name}") for name in PYTHON_BENCHMARKS},
        "call_overhead": partial(output_of, "bench.python.call_overhead", "--build", build),
        "peers": partial(output_of, "bench.compare", "--build", build, "--out", build, "--brief"),
    }


def excerpt(table: str, pattern: str) -> str:
    header, rule, *rows = table.splitlines()
    return "\n".join([header, rule, *(row for row in rows if re.search(pattern, row))])


def with_table(page: str, name: str, table: str) -> str:
    """A page holds a table between the comments `<!-- NAME -->` and `<!-- end -->`."""
    return re.sub(f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", lambda _: f"\n{table}\n\n", page, count=1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE", help=f"only these of: {', '.join(tables(Path()))}"
    )
    arguments = parser.parse_args()
    known = tables(arguments.build)
    if unknown := sorted(set(arguments.tables) - set(known)):
        parser.error(f"there is no table named {unknown[0]}; there are {', '.join(known)}")
    pages = {name: (DOCS / name).read_text(encoding="utf-8") for name in PAGES}
    for name in arguments.tables or known:
        table = known[name]()
        print(f"## {name}\n\n{table}\n", flush=True)
        if name in SHOWN_ROWS:
            table = excerpt(table, SHOWN_ROWS[name])
        pages = {page: with_table(text, name, table) for page, text in pages.items()}
    if arguments.tables:  # A page must not mix the figures of two runs.
        return
    for page, text in pages.items():
        (arguments.build / page).write_text(text, encoding="utf-8")
    print(f"The pages and the chart are in {arguments.build}.")


if __name__ == "__main__":
    main()
