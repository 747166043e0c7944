"""Chooses the rotations to try, from a model's config alone."""

import argparse
import math
from pathlib import Path
from typing import Any, NamedTuple

from ropekit import Rope, layer_types
from ropekit.cli.context.results import SHORTEST
from ropekit.cli.models import trained_length
from ropekit.cli.studies import given_rotations

Overrides = dict[str, dict[str, Any]]  # These are keywords for Rope.from_config, by their labels.

# Each is a multiple of the ratio of the two lengths. The ratio itself, which is the usual factor, asks a
# model to reach as far as it ever did in training, and many cannot.
_STRETCHES = (1, 1.25, 1.5, 2)
_THETAS = (1.5, 2, 4)
_LINEAR = (1, 1.5)
# These grow with the length by themselves.
_DYNAMIC = (1, 2, 4)


class Plan(NamedTuple):
    trained: int
    layer_type: str | None
    overrides: Overrides


def plan(config: Path, args: argparse.Namespace) -> Plan:
    """Refuses a model with no rotation, and a length that needs no change."""
    ignore, layer_type = args.ignore or (), args.layer_type
    kinds = layer_types(config, ignore=ignore)
    if layer_type is None and "full_attention" in kinds:  # The others never look past their windows.
        layer_type = "full_attention"
    kind = layer_type if layer_type in kinds else next(iter(kinds), None)
    own, trained = Rope.from_config(config, kind, ignore=ignore), trained_length(config, ignore=ignore)
    if trained is None:
        raise ValueError("the config gives no trained length; add its max_position_embeddings")
    if args.length <= trained:
        raise ValueError(
            f"--length is {args.length:,}, but the model was trained for {trained:,}; ask for more"
        )
    if args.length > 2**31:
        raise ValueError(f"--length is {args.length:,}, but must be 2^31 or less")
    if trained < SHORTEST:
        raise ValueError(f"the model was trained for {trained} tokens, but a probe needs {SHORTEST}")
    usual = {} if args.only else _usual(own, trained, args.length / trained)
    return Plan(trained, layer_type, usual | given_rotations(args))


def _usual(own: Rope, trained: int, ratio: float) -> Overrides:
    def multiples(values: tuple[float, ...]) -> list[float]:
        return [math.ceil(4 * ratio * value) / 4 for value in values]

    overrides: Overrides = {}
    if own.scheme in ("default", "dynamic"):
        schemes = {"yarn": multiples(_STRETCHES), "dynamic": _DYNAMIC, "linear": multiples(_LINEAR)}
        for scheme, factors in schemes.items():
            length = {} if scheme == "linear" else {"original_max_position_embeddings": trained}
            for factor in factors:
                scaling: dict[str, Any] = {"rope_type": scheme, "factor": float(factor)} | length
                overrides[f"{scheme} {factor:g}"] = {"scaling": scaling}
    elif own.scheme != "ntk_alpha":  # The model has learnt its scheme, so that one is stretched further.
        for more in multiples(_STRETCHES):
            scaling = own.rotary_only().to_parameters()
            scaling["factor"] = more * scaling.get("factor", 1)
            if "long_factor" in scaling:
                scaling["long_factor"] = [more * factor for factor in scaling["long_factor"]]
            overrides[f"{own.scheme} {scaling['factor']:g}"] = {"scaling": scaling}
    thetas = [more * own.theta for more in multiples(_THETAS) if own.theta]
    return overrides | {f"theta {theta:,.15g}": {"theta": theta} for theta in thetas}
