"""`ropekit attention` runs a model on a text, and shows where its attention goes by distance.

    text      reads the text and cuts its tokens
    loading   loads the model, and builds the rotations to compare
    study     runs the model once for each rotation
    results   what a run measured, and its means over heads and layers
    report    the tables, the CSV and the JSON
    figure    the figure

Only `loading` and `study` import torch, so bad input is refused before that wait.
"""

import argparse
import contextlib
import itertools
from importlib.util import find_spec
from pathlib import Path

from ropekit._model import local_path
from ropekit.cli.attention.report import print_study
from ropekit.cli.attention.results import GROUPINGS
from ropekit.cli.attention.text import Text
from ropekit.cli.files import FIGURE_SUFFIXES, figure_format, whole_file
from ropekit.cli.models import add_ignore, json_object, whole_number
from ropekit.cli.output import add_formats

SUMMARY = "show where a model's attention goes on a text, by distance"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    number = whole_number
    parser.add_argument("model", metavar="MODEL", help="a causal language model's folder, or its hub id")
    parser.add_argument("--text", type=Path, required=True, metavar="FILE", help="in UTF-8")
    parser.add_argument("--max-tokens", type=number, default=2048, metavar="N", help="(default: 2048)")
    add_ignore(parser)

    group = parser.add_argument_group("rotations to compare with the model's own")
    # The second names are those that replace a config's values in the other commands.
    for name, parse, form, about in (
        ("theta", float, "THETA", "a run with each in place of the model's"),
        ("scaling", json_object, "JSON", "a run with each rope_parameters, or {} for none, at each --theta"),
    ):
        flags, dest = (f"--{name}", f"--with-{name}"), f"with_{name}"
        group.add_argument(
            *flags, dest=dest, type=parse, nargs="+", action="extend", metavar=form, help=about
        )
    group.add_argument("--layer-type", help="change only these layers' rotation (default: every layer's)")

    group = parser.add_argument_group("what is measured")
    group.add_argument("--queries", type=number, metavar="N", help="evenly spaced queries (default: all)")
    group.add_argument("--sinks", type=number, default=1, metavar="N", help="first tokens (default: 1)")
    group.add_argument("--edges", type=number, nargs="+", help="of the buckets (default: 0 1 4 16 64 ...)")
    group.add_argument("--layers", type=number, nargs="+", help="from 0 (default: all)")
    group.add_argument("--heads", type=number, nargs="+", help="query heads, from 0 (default: all)")

    group = parser.add_argument_group("how the model runs")
    group.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    group.add_argument(
        "--dtype", choices=("float32", "bfloat16", "float16"), default="float32", help="(default: float32)"
    )
    group.add_argument("--threads", type=number, help="on the CPU (default: torch's)")

    parser.add_argument("--by", choices=GROUPINGS, default="layer", help="a row for each (default: layer)")
    parser.add_argument("--pairs", action="store_true", help="print q and k's weight in each pair, not mass")
    parser.add_argument("-o", "--output", type=Path, help=f"also draw a figure: {', '.join(FIGURE_SUFFIXES)}")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    add_formats(parser, with_csv=True)


def run(args: argparse.Namespace) -> int:
    _check(args)
    with (
        contextlib.nullcontext() if args.output is None else whole_file(args.output) as image,
        args.text.open(encoding="utf-8-sig") as file,
    ):
        text = Text(file)
        if Path(args.model).is_file():
            raise ValueError(f"{args.model} is a file, but MODEL is the folder that holds it and the weights")
        Path(local_path(args.model)).stat()  # This refuses what is neither a path nor a hub id.
        from ropekit.cli.attention.study import carry_out

        study = carry_out(args, text)
        # The numbers come first, so that a figure that cannot be saved does not cost them.
        try:
            print_study(study, args.by, args.pairs, "json" if args.json else "csv" if args.csv else "text")
            closed = None
        except BrokenPipeError as error:  # A reader such as `head` does not cancel the figure.
            closed = error
        if image is not None:
            from ropekit.cli.attention.figure import draw

            draw(study, args.by).savefig(image, format=figure_format(args.output))
    if closed:
        raise closed
    return 0


def _check(args: argparse.Namespace) -> None:
    for name, least in {"max_tokens": 2, "queries": 1, "sinks": 0, "threads": 1}.items():
        if (value := getattr(args, name)) is not None and value < least:
            raise ValueError(f"--{name.replace('_', '-')} is {value}, but must be {least} or more")
    if args.edges and (args.edges[0] != 0 or any(a >= b for a, b in itertools.pairwise(args.edges))):
        raise ValueError("--edges must rise from 0, as in --edges 0 1 16 256")
    if args.layer_type is not None and not (args.with_theta or args.with_scaling):
        raise ValueError("--layer-type needs a --theta or a --scaling to apply")
    if args.output is not None:
        figure_format(args.output)
    needed = ["torch", "transformers", "tqdm", *([] if args.output is None else ["matplotlib"])]
    if missing := [name for name in needed if find_spec(name) is None]:
        raise RuntimeError(f"this needs {', '.join(missing)}: install ropekit[attention]")
