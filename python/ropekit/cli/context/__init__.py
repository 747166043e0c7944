"""`ropekit context` finds a rotation with which a model holds up beyond its trained length.

candidates   the rotations to try
reading      lays out a text with things to copy from far back, and scores a model on it
study        runs the model with each rotation
results      what was measured, and the rules that judge it
report       the tables, the JSON and what to paste
figure       the figure

Only `reading` and `study` import torch.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from ropekit.cli import studies
from ropekit.cli.context import candidates, report
from ropekit.cli.context.results import Study
from ropekit.cli.models import whole_number
from ropekit.cli.output import add_formats
from ropekit.cli.text import Text, language_reference

SUMMARY = "find a scaling with which a model holds up beyond its trained length"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--length", type=whole_number, required=True, metavar="N", help="the context wanted")
    parser.add_argument(
        "--text", type=Path, metavar="FILE", help="in UTF-8 (default: Python's language reference)"
    )
    studies.add_arguments(parser, "more rotations to try", "full_attention, or every layer's")
    parser.add_argument("--only", action="store_true", help="try only those of --theta and --scaling")
    dense = parser.add_mutually_exclusive_group()
    dense.add_argument("--dense", action="store_true", help="confirm the choice on a text of full length")
    dense.add_argument("--dense-all", action="store_true", help="run every rotation on such a text")
    add_formats(parser)


def run(args: argparse.Namespace) -> int:
    studies.check(args, length=1)
    if args.only and not (args.with_theta or args.with_scaling):
        raise ValueError("--only needs a --theta or a --scaling to try")

    def carry_out() -> Study:
        with language_reference() if args.text is None else args.text.open(encoding="utf-8-sig") as file:
            text = Text(file)
            plan = candidates.plan(studies.config_path(args.model), args)
            from ropekit.cli.context import study

            return study.carry_out(args, plan, text)

    def draw(study: Study) -> Any:
        from ropekit.cli.context import figure

        return figure.draw(study)

    study = studies.present(
        args.output, carry_out, report.print_as_json if args.json else report.print_text, draw
    )
    if study.choice is not None:
        return 0
    sys.stdout.flush()  # A full disk must be the only complaint.
    print(f"ropekit context: no rotation that was tried holds up at {study.length:,} tokens", file=sys.stderr)
    return 1
