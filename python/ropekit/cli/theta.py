"""`ropekit theta` searches for the smallest theta that serves a context length."""

import argparse
import sys
from time import monotonic

from ropekit import smallest_theta
from ropekit.cli import models
from ropekit.cli.output import Row, add_formats, print_json, print_rows

SUMMARY = "find the smallest theta whose all-ones score stays non-negative over a context"

_SECONDS_BETWEEN_REPORTS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    number = models.whole_number
    parser.add_argument("--context", type=number, nargs="+", required=True, help="one search for each length")
    models.add_config_arguments(parser)
    parser.add_argument("--lowest", type=float, default=100.0, help="the first theta to try (default: 100)")
    parser.add_argument("--highest", type=float, default=1e12, help="the last (default: 1e12)")
    parser.add_argument("--steps-per-decade", type=number, default=1000, help="of the grid (default: 1000)")
    parser.add_argument("--threads", type=number, help="(default: every core)")
    add_formats(parser)


class _Progress:
    """Reports on standard error, so a quick search says nothing and the results stay clean."""

    def __init__(self, context: int) -> None:
        self._context, self._reported = context, monotonic()

    def __call__(self, theta: float, trial: int, trials: int) -> None:
        if (now := monotonic()) - self._reported >= _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            print(
                f"context {self._context:,}: theta {theta:.4g}, trial {trial + 1} of {trials}",
                file=sys.stderr,
            )


def run(args: argparse.Namespace) -> int:
    if min(args.context) < 1:
        raise ValueError(f"--context is {min(args.context)}, but must be 1 or more")
    # A rotation gives only its sizes: the search is over unscaled frequencies.
    sizes = dict.fromkeys((rope.head_dim, rope.rotary_dim) for rope in models.load(args).values())
    grid = {"lowest": args.lowest, "highest": args.highest, "steps_per_decade": args.steps_per_decade}
    rows: list[Row] = []
    for head_dim, rotary_dim in sizes:
        for context in args.context:
            theta = smallest_theta(
                context,
                head_dim,
                rotary_dim=rotary_dim,
                progress=_Progress(context),
                threads=args.threads,
                **grid,
            )
            rows.append({"head_dim": head_dim, "rotary_dim": rotary_dim, "context": context, "theta": theta})
    if args.json:
        print_json(grid | {"rows": rows})
    else:
        print(
            f"Grid: {args.steps_per_decade:,} steps a decade, from {args.lowest:.15g} to {args.highest:g}. "
            "Another grid can give another theta.\n"
        )
        # A nearby theta may fail, so this one is printed in full.
        print_rows([{**row, "theta": row["theta"] and repr(row["theta"])} for row in rows], text_columns=0)
    sys.stdout.flush()  # A full disk must be the only complaint.
    if failed := [row["context"] for row in rows if row["theta"] is None]:
        print(
            f"ropekit theta: none up to {args.highest:g} serves a context of {failed[0]:,}", file=sys.stderr
        )
    return 1 if failed else 0
