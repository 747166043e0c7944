"""The table of an engine's rotary layer, and its exact values, which follow from the layer's own attributes.

Those already hold the engine's conventions, such as the fourfold length of M-RoPE with YaRN. SGLang's layers
descend from vLLM's, and have the same names.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ropekit._rope import Rope

Keywords = dict[str, Any]  # Those of Rope that set its angles.


def _plain(layer: Any) -> Keywords:
    return {"theta": layer.base}


def _linear(layer: Any) -> Keywords:
    if len(layer.scaling_factors) != 1:
        raise ValueError("its table joins several scaling factors")
    return {"theta": layer.base, "scaling": {"rope_type": "linear", "factor": layer.scaling_factors[0]}}


def _llama3(layer: Any) -> Keywords:
    scaling = {
        "rope_type": "llama3",
        "factor": layer.scaling_factor,
        "low_freq_factor": layer.low_freq_factor,
        "high_freq_factor": layer.high_freq_factor,
        "original_max_position_embeddings": layer.orig_max_position,
    }
    return {"theta": layer.base, "scaling": scaling}


def _yarn(layer: Any) -> Keywords:
    if getattr(layer, "scaling_factor", None) is None:  # M-RoPE's one class serves with and without it.
        return _plain(layer)
    scaling = {
        "rope_type": "yarn",
        "factor": layer.scaling_factor,
        "original_max_position_embeddings": layer.max_position_embeddings,
        "beta_fast": layer.beta_fast,
        "beta_slow": layer.beta_slow,
        "truncate": getattr(layer, "truncate", True),
    }
    return {"theta": layer.base, "scaling": scaling, "attention_factor": layer.mscale}


def _stretched(layer: Any, stretch: float) -> Keywords:
    """NTK scaling: the slowest pair's wavelength grows by `stretch`."""
    return {"theta": layer.base * stretch ** (layer.rotary_dim / (layer.rotary_dim - 2))}


def _dynamic_ntk(layer: Any) -> Keywords:
    """vLLM fixes the stretch at that of the longest sequence."""
    growth = max(layer.max_position_embeddings / layer.max_trained_positions, 1)
    return _stretched(layer, layer.scaling_factor * (growth - 1) + 1)


def _slowed(layer: Any, divisors: Any) -> Keywords:
    return {"inv_freq": Rope(layer.rotary_dim, pairing="split_half", theta=layer.base).inv_freq / divisors}


def _ntk(layer: Any) -> Keywords:
    """Each pair is slowed by a power of the factor, which reaches 1 at the last pair."""
    pairs = layer.rotary_dim // 2
    exponents = (np.arange(1, pairs + 1) / pairs) ** (1 if layer.mixed_b is None else layer.mixed_b)
    return _slowed(layer, layer.scaling_factor**exponents)


def _proportional(layer: Any) -> Keywords:
    factor = getattr(layer, "scaling_factor", 1)  # vLLM reads one from 0.36 on.
    return _slowed(layer, np.where(np.arange(layer.rotary_dim // 2) < layer.rope_angles, factor, np.inf))


def _longrope(layer: Any) -> Keywords:
    """vLLM chooses one side for the whole run, by the longest sequence that it allows."""
    if layer.use_long_rope:
        return _slowed(layer, layer.long_factor) | {"attention_factor": layer.long_mscale}
    return _slowed(layer, layer.short_factor) | {"attention_factor": layer.short_mscale}


# The layers that rotate by their table and do nothing else, by the names of their classes.
ANGLES: dict[str, Callable[[Any], Keywords]] = {
    "RotaryEmbedding": _plain,
    "LinearScalingRotaryEmbedding": _linear,
    "Llama3RotaryEmbedding": _llama3,
    "YaRNScalingRotaryEmbedding": _yarn,
    "NTKScalingRotaryEmbedding": _ntk,
    "DynamicNTKScalingRotaryEmbedding": _dynamic_ntk,
    "DynamicNTKAlphaRotaryEmbedding": lambda layer: _stretched(layer, layer.scaling_alpha),
    "Gemma4RotaryEmbedding": _proportional,
    "Phi3LongRoPEScaledRotaryEmbedding": _longrope,
    "DeepseekScalingRotaryEmbedding": _yarn,
    "DeepseekV4ScalingRotaryEmbedding": _yarn,
    "MRotaryEmbedding": _yarn,
    "YaRNScalingMRotaryEmbedding": _yarn,
}


def table_of(layer: Any) -> Tensor:
    """Gives the rows that the layer rotates by now. Phi-3 keeps its short table and then its long one."""
    if (both := getattr(layer, "long_short_cos_sin_cache", None)) is not None:
        short_rows = layer.original_max_position_embeddings
        return cast(Tensor, both[short_rows:] if layer.use_long_rope else both[:short_rows])
    return cast(Tensor, layer.cos_sin_cache)


def refill_table(layer: Any) -> None:
    """Puts exact values in the layer's table, once they are shown to differ from its own only by rounding."""
    table = table_of(layer)
    rope = Rope(table.shape[1], pairing="split_half", **ANGLES[type(layer).__name__](layer))
    _check_table(rope, table)
    rope.write_table_(table)


def _check_table(rope: Rope, table: Tensor) -> None:
    """Raises ValueError unless every entry of `table` is this Rope's, apart from the engine's rounding.

    That works out each frequency and each angle in float32, so its error grows with the angle. It then rounds
    the table to the model's dtype.
    """
    angle_error = 2.0**-17  # 128 roundings in float32. A power multiplies its exponent's error by log(theta).
    rounding = torch.finfo(table.dtype).eps + 2.0**-20
    inv_freq = torch.tensor(rope.inv_freq, dtype=torch.float32, device=table.device).repeat(2)
    chunk = 8192  # Rows at a time, so that the check needs little memory.
    for start in range(0, len(table), chunk):
        theirs = table[start : start + chunk].float()
        ours = torch.empty_like(theirs)
        rope.write_table_(ours, start)
        angles = torch.outer(torch.arange(start, start + len(theirs), device=table.device), inv_freq)
        within = (theirs - ours).abs() <= rope.attention_factor * (rounding + angle_error * angles)
        if not within.all():
            row, column = (~within).nonzero()[0].tolist()
            raise ValueError(
                f"its table has {theirs[row, column]:.6g} at [{start + row}, {column}], "
                f"where its attributes give {ours[row, column]:.6g}"
            )
