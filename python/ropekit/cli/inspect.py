"""`ropekit inspect` describes rotations in words, and side by side in a table."""

import argparse
from typing import Any

from ropekit import Rope
from ropekit.cli import models
from ropekit.cli.output import add_formats, print_json, print_table, printable, shown

SUMMARY = "describe rotations in words, and side by side in a table"

_SCHEMES = {
    "default": "Its frequencies are not scaled.",
    "linear": "Linear scaling slows every pair by one factor.",
    "dynamic": "Dynamic NTK raises theta as a sequence outgrows the trained length.",
    "ntk_alpha": "NTK scaling raises theta by a fixed factor.",
    "yarn": "YaRN keeps the fast pairs, slows the slow ones, and blends those between.",
    "llama3": "Llama 3 scaling keeps short wavelengths, stretches long ones, and blends those between.",
    "longrope": "LongRoPE slows each pair by its own factor, which differs for short and long sequences.",
    "proportional": "Proportional scaling turns only the fastest pairs.",
}
_TABLE_ROWS = (
    "theta",
    "scheme",
    "trained_length",
    "length_before_scaling",
    "pairing",
    "head_dim",
    "rotary_dim",
    "attention_factor",
    "shortest_wavelength",
    "longest_wavelength",
    "slowest_quarter_period",
    "first_negative_distance",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument(
        "--limit",
        type=models.whole_number,
        default=2**22,
        help="search below this distance (default: 4194304)",
    )
    add_formats(parser)


def run(args: argparse.Namespace) -> int:
    loaded = models.load_models(args, args.seq_len)
    ropes = {label: model.rope for label, model in loaded.items()}
    facts = [_facts(label, *model, args.limit) for label, model in loaded.items()]
    if args.json:
        print_json({"limit": args.limit, "models": facts})
        return 0
    labels_by_description: dict[str, list[str]] = {}
    for label, rope in ropes.items():
        labels_by_description.setdefault(_description(rope), []).append(printable(label))
    for description, labels in labels_by_description.items():
        print("; ".join(labels), description, sep="\n", end="\n\n")
    print_table(
        [["", *ropes], *([name.replace("_", " "), *(x[name] for x in facts)] for name in _TABLE_ROWS)]
    )
    print(
        "\nLengths are in positions. The first negative distance is that of all-ones q and k, with no mask;"
    )
    print(f"'-' means none below {args.limit:,}. It does not measure a model's usable context.")
    return 0


def _facts(label: str, rope: Rope, trained_length: int | None, limit: int) -> dict[str, Any]:
    # A longer distance needs a longer sequence, which the model would give another rotation.
    limit = min(limit, rope.valid_lengths[1])
    return {
        "model": label,
        "theta": rope.theta,
        "scheme": rope.scheme,
        "trained_length": trained_length,
        "length_before_scaling": rope._properties.scaling.get("original_max_position_embeddings"),
        "pairing": rope.pairing,
        "head_dim": rope.head_dim,
        "rotary_dim": rope.rotary_dim,
        "rotary_offset": rope.rotary_offset,
        "axes": rope.axes,
        "attention_factor": rope.attention_factor,
        "valid_lengths": rope.valid_lengths,
        "shortest_wavelength": float(rope.wavelengths.min()),
        "longest_wavelength": 4 * rope.slowest_quarter_period,
        "slowest_quarter_period": rope.slowest_quarter_period,
        "first_negative_distance": rope.first_negative(limit),
        "searched_below": limit,
        "inv_freq": rope.inv_freq.tolist(),
    }


def _description(rope: Rope) -> str:
    first, pairs = rope.rotary_offset, rope.rotary_dim // 2
    partner = first + (1 if rope.pairing == "interleaved" else pairs)
    lines = [
        f"Channels {first} to {first + rope.rotary_dim - 1} of {rope.head_dim} turn as {pairs} pairs: "
        f"{first} with {partner}, and so on.",
        _SCHEMES[rope.scheme],
    ]
    if still := int((rope.inv_freq == 0).sum()):
        lines.append(f"{still} of the pairs stand still.")
    if rope.attention_factor != 1:
        lines.append(f"Rotated channels of Q and of K are multiplied by {shown(rope.attention_factor)}.")
    if rope.axes > 1:
        lines.append(f"A position has {rope.axes} axes (M-RoPE), and each pair reads one of them.")
    lo, hi = rope.valid_lengths
    if rope.scheme in ("dynamic", "longrope"):
        lengths = f"from {lo:,} on" if hi == 2**63 - 1 else f"{lo:,} to {hi:,}"
        lines.append(f"This is the rotation at sequence lengths {lengths}; --seq-len shows another.")
        if hi != 2**63 - 1:
            lines.append(f"So a negative score is sought only at distances below {hi:,}.")
    return "\n".join(f"  {line}" for line in lines)
