"""`ropekit attention` runs a model on a text, and shows where its attention goes by distance.

study     runs the model once for each rotation, and alone imports torch
results   what a run measured, and its means over heads and layers
report    the tables, the CSV and the JSON
figure    the figure
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

from ropekit.cli import studies
from ropekit.cli.attention.report import print_study
from ropekit.cli.attention.results import GROUPINGS, Study
from ropekit.cli.models import whole_number
from ropekit.cli.output import add_formats
from ropekit.cli.text import Text

SUMMARY = "show where a model's attention goes on a text, by distance"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    number = whole_number
    parser.add_argument("--text", type=Path, required=True, metavar="FILE", help="in UTF-8")
    parser.add_argument("--max-tokens", type=number, default=2048, metavar="N", help="(default: 2048)")
    studies.add_arguments(parser, "rotations to compare with the model's own", "every layer's")

    group = parser.add_argument_group("what is measured")
    group.add_argument("--queries", type=number, metavar="N", help="evenly spaced queries (default: all)")
    group.add_argument("--sinks", type=number, default=1, metavar="N", help="first tokens (default: 1)")
    group.add_argument("--edges", type=number, nargs="+", help="of the buckets (default: 0 1 4 16 64 ...)")
    group.add_argument("--layers", type=number, nargs="+", help="from 0 (default: all)")
    group.add_argument("--heads", type=number, nargs="+", help="query heads, from 0 (default: all)")

    parser.add_argument("--by", choices=GROUPINGS, default="layer", help="a row for each (default: layer)")
    detail = parser.add_mutually_exclusive_group()
    detail.add_argument("--pairs", action="store_true", help="print q and k's weight in each pair, not mass")
    detail.add_argument(
        "--kernel",
        type=number,
        metavar="LENGTH",
        help="print the logits of each head's mean q and k by distance, out to this length, not mass",
    )
    add_formats(parser, with_csv=True)


def run(args: argparse.Namespace) -> int:
    studies.check(args, max_tokens=2, queries=1, sinks=0, kernel=1)
    if args.edges and (args.edges[0] != 0 or any(a >= b for a, b in itertools.pairwise(args.edges))):
        raise ValueError("--edges must rise from 0, as in --edges 0 1 16 256")
    if args.kernel and args.kernel > 2**31:
        raise ValueError(f"--kernel is {args.kernel:,}, but must be 2^31 or less")
    if args.layer_type is not None and not (args.with_theta or args.with_scaling):
        raise ValueError("--layer-type needs a --theta or a --scaling to apply")

    def carry_out() -> Study:
        with args.text.open(encoding="utf-8-sig") as file:
            text = Text(file)
            studies.config_path(args.model)
            from ropekit.cli.attention import study

            return study.carry_out(args, text)

    def draw(study: Study) -> Any:
        from ropekit.cli.attention import figure

        return figure.draw(study, args.by)

    form = "json" if args.json else "csv" if args.csv else "text"
    studies.present(args.output, carry_out, lambda study: print_study(study, args.by, args.pairs, form), draw)
    return 0
