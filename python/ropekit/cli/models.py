"""The options that name the rotations a command works on: configs, plain thetas, or both."""

import argparse
import contextlib
import itertools
import json
import zlib
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple

from ropekit import Rope, layer_types
from ropekit._model import PAIRINGS, Config, read_once

_OPTIONS_WITHOUT_CONFIG = ("head_dim", "rotary_dim", "rotary_offset", "scaling")
_OPTIONS_OF_A_CONFIG = ("layer_type", "tower", "ignore", "with_theta", "with_scaling")


class Model(NamedTuple):
    rope: Rope
    trained_length: int | None = None


class _Scalings(argparse.Action):
    """Takes JSON objects for as long as they come. Any word after them is a config."""

    def __call__(self, parser: Any, args: argparse.Namespace, words: Any, flag: str | None = None) -> None:
        count = 1 + len(list(itertools.takewhile(lambda word: word.lstrip().startswith("{"), words[1:])))
        try:
            args.with_scaling = [*(args.with_scaling or []), *map(json_object, words[:count])]
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from error
        args.later_configs = [*getattr(args, "later_configs", []), *words[count:]]


def whole_number(text: str) -> int:
    """Parses an integer, which may also be written as 1e6 or 131_072."""
    try:
        value = Decimal(text)
        if value.is_finite() and value.copy_abs() < 2**63 and value == int(value):
            return int(value)
    except InvalidOperation:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number below 2^63")


def json_object(text: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"not JSON: {error}") from error
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("not a JSON object")
    return value


def add_ignore(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore", action="append", metavar="KEY", help="read a config without this key; it may be repeated"
    )


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("configs", nargs="*", metavar="CONFIG", help="a config file, its folder, or a hub id")
    parser.add_argument(
        "--tower", help="of a config, such as vision or indexer (default: the language model)"
    )
    parser.add_argument("--layer-type", help="or a layer's index, where layers differ (default: each type)")
    add_ignore(parser)
    parser.add_argument(
        "--seq-len", type=whole_number, help="for dynamic NTK and LongRoPE (default: the length shown)"
    )
    parser.add_argument("--pairing", choices=PAIRINGS, help="(default: the config's, or else split_half)")
    parser.add_argument("--head-dim", type=whole_number, help="without a config (default: 128)")
    parser.add_argument("--rotary-dim", type=whole_number, help="without a config (default: the whole head)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--rotary-offset", type=whole_number, help="without a config (default: 0)")
    parser.add_argument("--theta", type=float, nargs="+", help="one rotation for each (default: 1e4)")
    parser.add_argument("--scaling", type=json_object, metavar="JSON", help="rope_parameters for each theta")
    parser.add_argument(
        "--with-theta", type=float, nargs="+", metavar="THETA", help="each in place of every config's theta"
    )
    parser.add_argument(
        "--with-scaling",
        nargs="+",
        action=_Scalings,
        metavar="JSON",
        help="each rope_parameters in place of every config's scaling, or {} for none",
    )


def load(args: argparse.Namespace, length: int | None = None) -> dict[str, Rope]:
    """Builds the rotations that the options name, keyed by the labels that the output shows.

    `length` is that of the sequence which the command will show. It is the default of --seq-len.
    """
    # A length out of range is left for the command to refuse, in the words of its own option.
    default = None if length is None else min(max(length, 1), 2**62)
    models = load_models(args, default if args.seq_len is None else args.seq_len)
    ropes = {label: model.rope for label, model in models.items()}
    for label, rope in ropes.items():
        if default is not None and default > rope.valid_lengths[1]:
            raise ValueError(
                f"{label} has this rotation up to a length of {rope.valid_lengths[1]:,}, "
                f"but {length:,} is shown; raise --seq-len or leave it out"
            )
    return ropes


def load_models(args: argparse.Namespace, seq_len: int | None) -> dict[str, Model]:
    """Works like `load`, for a sequence of `seq_len`, and keeps each config's trained length."""
    configs = [*args.configs, *getattr(args, "later_configs", [])]
    plain = {
        name: value for name in _OPTIONS_WITHOUT_CONFIG if (value := getattr(args, name, None)) is not None
    }
    thetas = getattr(args, "theta", None)
    if configs and plain and not thetas:
        name = next(iter(plain))
        advice = "; --with-scaling replaces a config's" if name == "scaling" else ""
        raise ValueError(f"{_flag(name)} does not apply to a config{advice}")
    for name in _OPTIONS_OF_A_CONFIG:
        if getattr(args, name, None) is not None and not configs:
            raise ValueError(f"{_flag(name)} needs a config")
    models: dict[str, Model] = {}
    labels = {config: _label(config) for config in configs}  # A pipe that is named twice is read once.
    for config, label in labels.items():
        models |= _from_config(
            config, label if [*labels.values()].count(label) == 1 else config, args, seq_len
        )
    if thetas or not configs:
        models |= _from_thetas(thetas, {"pairing": args.pairing or "split_half", "seq_len": seq_len} | plain)
    return models


def trained_length(config: Config, **options: Any) -> int | None:
    """Gives a config's max_position_embeddings, under whichever key its family has for that, if any.

    The loader shows it as the length up to which dynamic NTK would leave the model alone.
    """
    dynamic = {"rope_type": "dynamic", "factor": 1.0}
    for kind in [*layer_types(config, **options), None]:
        with contextlib.suppress(ValueError):
            return Rope.from_config(config, kind, scaling=dynamic, **options).valid_lengths[1]
    return None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _label(config: str) -> str:
    path = Path(config).absolute()
    return (
        path.parent.name if path.name in ("config.json", "params.json") else path.name.removesuffix(".json")
    )


def _from_config(config: str, label: str, args: argparse.Namespace, seq_len: int | None) -> dict[str, Model]:
    try:
        source = read_once(config)
        options = {"pairing": args.pairing, "tower": args.tower, "ignore": args.ignore or ()}
        kinds = [args.layer_type] if args.layer_type is not None else layer_types(source, **options)
        trained = trained_length(source, **options)
        return {
            (f"{label} ({kind})" if kind else label) + suffix: Model(
                Rope.from_config(source, kind, seq_len, **options, **override), trained
            )
            for kind in kinds or [None]
            for suffix, override in overrides_of(args).items()
        }
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from error


def overrides_of(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Gives from_config's keywords for each new theta with each new scaling, by what they add to a label."""
    thetas = {f"theta {theta:,.15g}": theta for theta in getattr(args, "with_theta", None) or []}
    scalings = {_scaling_label(scaling): scaling for scaling in getattr(args, "with_scaling", None) or []}
    overrides = {}
    for theta, scaling in itertools.product(thetas or [""], scalings or [""]):
        words = " and ".join(filter(None, (theta, scaling)))
        overrides[words and f" with {words}"] = {"theta": thetas.get(theta), "scaling": scalings.get(scaling)}
    return overrides


def _scaling_label(scaling: dict[str, Any]) -> str:
    """Every key has a part in it, so two scalings that differ never share a label."""

    def shortened(value: object) -> object:
        # LongRoPE's lists would fill several lines.
        return f"#{zlib.crc32(repr(value).encode()):08x}" if isinstance(value, list) else value

    words = [
        str(value) if key in ("rope_type", "type") else f"{key}={shortened(value)}"
        for key, value in scaling.items()
    ]
    return " ".join(words) or "no scaling"


def _from_thetas(thetas: list[float] | None, options: dict[str, Any]) -> dict[str, Model]:
    if thetas and options.get("scaling", {}).get("rope_theta") is not None:
        raise ValueError("--theta is given, and so is a rope_theta in --scaling")
    options = {"head_dim": 128} | options
    ropes = [Rope(theta=theta, **options) for theta in thetas] if thetas else [Rope(**options)]
    return {f"theta {rope.theta:,.15g}": Model(rope) for rope in ropes}
