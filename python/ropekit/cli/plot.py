"""`ropekit plot` draws one of the figures of ropekit.plot into a file."""

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ropekit import Rope
from ropekit._decay import STATISTICS
from ropekit.cli import content, models
from ropekit.cli.files import FIGURE_SUFFIXES, figure_format, whole_file
from ropekit.cli.output import add_formats, print_json, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUMMARY = "draw a figure, with matplotlib"

_FIGURES = {
    "overview": "cosines by position and pair, the unit circle, and scores of all-ones and random content",
    "scores": "one query's score against key position, for several rotations",
    "decay": "a statistic of the scores by distance, for several rotations",
    "error": "angle error against position, for ropekit and for float32 angles",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    figures = parser.add_subparsers(dest="figure", required=True)
    parsers = {
        name: figures.add_parser(name, help=about, description=about) for name, about in _FIGURES.items()
    }
    for figure in parsers.values():
        models.add_arguments(figure)
        figure.add_argument("-o", "--output", type=Path, required=True, help=", ".join(FIGURE_SUFFIXES))
        add_formats(figure)
    number = models.whole_number
    parsers["overview"].add_argument("--positions", type=number, default=256, help="(default: 256)")
    content.add_arguments(parsers["scores"], keys=2048, query="the middle key")
    content.add_arguments(parsers["decay"], keys=131072, query="the last key")
    parsers["decay"].add_argument("--bucket-size", type=number, help="(default: what gives 128 buckets)")
    parsers["decay"].add_argument("--bound", action="store_true", help="add RoFormer's relative bound")
    parsers["decay"].add_argument(
        "--statistic", choices=STATISTICS, help="(default: mean for real keys, and otherwise mean_abs)"
    )
    parsers["error"].add_argument("--max-position", type=number, default=2**24, help="(default: 16777216)")


def run(args: argparse.Namespace) -> int:
    image_format = figure_format(args.output)
    if find_spec("matplotlib") is None:
        raise RuntimeError("figures need matplotlib: pip install matplotlib")
    with whole_file(args.output) as image:
        _draw(args).savefig(image, format=image_format)
    if args.json:
        print_json({"figure": args.figure, "output": str(args.output)})
    else:
        print(f"wrote {printable(str(args.output))}")
    return 0


def _draw(args: argparse.Namespace) -> "Figure":
    from ropekit import plot

    if args.figure == "overview":
        label, rope = _only_one(models.load(args, args.positions))
        return plot.overview(rope, args.positions, label=label)
    if args.figure == "error":
        label, rope = _only_one(models.load(args, args.max_position + 1))
        return plot.angle_error(rope, args.max_position, label=label)
    ropes, scored = content.load(args)
    options = scored.options | {"content": printable(scored.description)}
    named = {printable(label): rope for label, rope in ropes.items()}
    if args.figure == "scores":
        return plot.scores(named, scored.num_keys, args.query, **options)
    return plot.decay(
        named,
        scored.num_keys,
        args.bucket_size,
        args.query,
        bound=args.bound,
        statistic=args.statistic or ("mean" if scored.is_real else "mean_abs"),
        **options,
    )


def _only_one(ropes: dict[str, Rope]) -> tuple[str, Rope]:
    if len(ropes) > 1:
        raise ValueError(f"this figure shows one rotation, but there are {len(ropes)}: {'; '.join(ropes)}")
    [(label, rope)] = ropes.items()
    return printable(label), rope
