"""What the commands that run a language model share: options, checks, progress and the order of output.

Nothing here imports torch, so bad input is refused before that wait.
"""

import argparse
import contextlib
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ropekit._model import local_path
from ropekit.cli.files import FIGURE_SUFFIXES, figure_format, whole_file
from ropekit.cli.models import add_ignore, json_object, overrides_of, whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Study = TypeVar("Study")


def add_arguments(parser: argparse.ArgumentParser, rotations: str, layers: str) -> None:
    """`rotations` is the title of --theta and --scaling, and `layers` the default of --layer-type."""
    parser.add_argument("model", metavar="MODEL", help="a causal language model's folder, or its hub id")
    add_ignore(parser)
    parser.add_argument("-o", "--output", type=Path, help=f"also draw a figure: {', '.join(FIGURE_SUFFIXES)}")
    parser.add_argument("--quiet", action="store_true", help="show no progress")

    group = parser.add_argument_group(rotations)
    # The second names are those that replace a config's values in the other commands.
    for name, parse, form, about in (
        ("theta", float, "THETA", "a run with each in place of the model's"),
        ("scaling", json_object, "JSON", "a run with each rope_parameters, or {} for none, at each --theta"),
    ):
        flags, dest = (f"--{name}", f"--with-{name}"), f"with_{name}"
        group.add_argument(
            *flags, dest=dest, type=parse, nargs="+", action="extend", metavar=form, help=about
        )
    group.add_argument("--layer-type", help=f"change only these layers' rotation (default: {layers})")

    group = parser.add_argument_group("how the model runs")
    group.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    group.add_argument(
        "--dtype", choices=("float32", "bfloat16", "float16"), default="float32", help="(default: float32)"
    )
    group.add_argument("--threads", type=whole_number, help="on the CPU (default: torch's)")


def check(args: argparse.Namespace, **least: int) -> None:
    """`least` holds the smallest values of the command's own options."""
    for name, limit in (least | {"threads": 1}).items():
        if (value := getattr(args, name)) is not None and value < limit:
            raise ValueError(f"--{name.replace('_', '-')} is {value}, but must be {limit} or more")
    if args.output is not None:
        figure_format(args.output)
    needed = ["torch", "transformers", "tqdm", *([] if args.output is None else ["matplotlib"])]
    if missing := [name for name in needed if find_spec(name) is None]:
        raise RuntimeError(f"this needs {', '.join(missing)}: install ropekit[attention]")


def config_path(model: str) -> Path:
    """Refuses what is neither a folder nor a hub id."""
    if Path(model).is_file():
        raise ValueError(f"{model} is a file, but MODEL is the folder that holds it and the weights")
    path = Path(local_path(model))
    path.stat()
    return path


def given_rotations(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Gives from_config's keywords for each rotation that the options name, by its label."""
    return {words.removeprefix(" with "): change for words, change in overrides_of(args).items() if words}


def progress_bar(total: int | None, unit: str, quiet: bool) -> Any:
    from tqdm import tqdm

    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(
        total=total, unit=unit, file=sys.stderr, disable=quiet, leave=False, delay=1, mininterval=interval
    )


def present(
    output: Path | None,
    carry_out: Callable[[], Study],
    report: Callable[[Study], None],
    draw: Callable[[Study], "Figure"],
) -> Study:
    """Carries a study out, prints it, and draws it if there is an `output`, which is checked first."""
    with contextlib.nullcontext() if output is None else whole_file(output) as image:
        study = carry_out()
        # The numbers come first, so that a figure that cannot be saved does not cost them.
        try:
            report(study)
            closed = None
        except BrokenPipeError as error:  # A reader such as `head` does not cancel the figure.
            closed = error
        if output is not None and image is not None:
            draw(study).savefig(image, format=figure_format(output))
    if closed:
        raise closed
    return study
