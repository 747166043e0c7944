"""Describes a layer's attention as a rotation, a scale and a window, and proves each description."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ropekit._fusion.kernel import kernel_runs_on
from ropekit._model import PAIRINGS
from ropekit._rope import Rope
from ropekit._transformers.attending import Call, Mask, in_window

# Arguments of an attention function that change the weights, with what each of them means.
_BEYOND_A_SOFTMAX = {
    "softcap": "it soft-caps its scores",
    "s_aux": "it has learned sinks, which take weight from every key",
    "position_bias": "it adds a bias to its scores",
}
_CHECKED_QUERIES = 8


class Refusal(ValueError):
    """A rotation, a scale and a causal window do not describe a layer. The message says why."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer's attention: rotate `q` and `k`, scale their products, and take a causal softmax.

    Attributes:
        index: The layer's number in the model, from 0.
        name: The name of its attention module.
        q: `[tokens, q_heads, head_dim]` in float32, after any QK norm and without the rotation.
        k: `[tokens, k_heads, head_dim]`, likewise.
        rope: The rotation. For a layer that has none, every frequency is 0.
        scale: What the products are multiplied by.
        window: A query sees the keys at distances below this, or every earlier key if it is None.
    """

    index: int
    name: str
    q: Tensor = field(repr=False)
    k: Tensor = field(repr=False)
    rope: Rope
    scale: float
    window: int | None


def unrotated(call: Call, rope: Rope, positions: Tensor, threads: int | None) -> tuple[Tensor, Tensor]:
    """Turns Q and K back. A patched model's angles are exact, so only its dtype's rounding is lost."""
    device = call.q.device if kernel_runs_on(call.q) else torch.device("cpu")
    q, k = (
        x[0].transpose(0, 1).to(device, torch.float32, copy=True, memory_format=torch.contiguous_format)
        for x in (call.q, call.k)
    )
    rope.apply_(q, k, positions.to(device), inverse=True, threads=threads)
    if rope.attention_factor != 1:  # It has now been applied once in each direction.
        for x in (q, k):
            x[..., rope.rotary_offset : rope.rotary_offset + rope.rotary_dim] /= rope.attention_factor**2
    return q, k


def find_rope(
    sightings: Sequence[tuple[Call, Tensor]], rotary_modules: Sequence[nn.Module], eps: float
) -> Rope:
    """Gives the Rope that accounts for all that position does to a layer's Q and K.

    Args:
        sightings: Two calls on the same content, each with its positions.
        rotary_modules: The model's, which are patched and have just run at those positions.
        eps: The precision of the coarsest dtype that Q and K may have passed through.
    """
    call, positions = sightings[0]
    if call.q.ndim != 4 or call.q.shape[::2] != (1, len(positions)) or call.k.shape[2:] != call.q.shape[2:]:
        raise Refusal("its queries and keys are not one for each token")
    for name, reason in _BEYOND_A_SOFTMAX.items():
        if call.options.get(name) is not None:
            raise Refusal(reason)
    _check_finite(call)

    def error(rope: Rope) -> float:
        turned = [unrotated(seen, rope, where, None) for seen, where in sightings]
        # Some models lengthen q with the position, as a temperature. That stays in the captured q.
        pairs = zip(*((normalize(q, dim=-1), k) for q, k in turned), strict=True)
        return max(float((a - b).norm() / a.norm().clamp(min=1e-30)) for a, b in pairs)

    head_dim = call.q.shape[-1]
    still = Rope(head_dim, pairing="split_half", inv_freq=[0.0] * (head_dim // 2))
    best = min([still, *_candidates(rotary_modules, head_dim)], key=error)
    # Each sighting rounds a result once or twice. In float32, the kernel's own error is the larger.
    if not error(best) <= max(2 * eps, 1e-5):
        raise Refusal(
            "position does more to its Q and K than rotate them, as with a weighted norm after the rotation"
        )
    return next((rope for rope in _from_configs(rotary_modules, positions) if _same(rope, best)), best)


def _candidates(rotary_modules: Sequence[nn.Module], head_dim: int) -> Iterator[Rope]:
    """Places each of the model's rotations in a head in every usual way. Text needs only one axis."""
    readings = [
        reading for module in rotary_modules for reading in vars(module)["_ropekit"].readings.values()
    ]
    for rotation in (reading.rotation for reading in readings if reading.rotation.rotary_dim <= head_dim):
        offsets = sorted({0, head_dim - rotation.rotary_dim})
        for pairing, offset, direction in itertools.product(PAIRINGS, offsets, (1, -1)):
            yield Rope(
                head_dim,
                pairing=pairing,
                rotary_dim=rotation.rotary_dim,
                rotary_offset=offset,
                inv_freq=[direction * frequency for frequency in rotation.inv_freq],
                attention_factor=rotation.attention_factor,
            )


def _from_configs(rotary_modules: Sequence[nn.Module], positions: Tensor) -> Iterator[Rope]:
    """A config's Rope also knows the name of its scheme."""
    for module in rotary_modules:
        for layer_type in vars(module)["_ropekit"].readings:
            with contextlib.suppress(KeyError, TypeError, ValueError):
                yield Rope.from_config(vars(module)["config"], layer_type, int(positions[-1]) + 1)


def _same(a: Rope, b: Rope) -> bool:
    names = ("head_dim", "pairing", "rotary_offset", "attention_factor", "axes", "inv_freq")
    return all(np.array_equal(getattr(a, name), getattr(b, name)) for name in names)


def _check_finite(call: Call) -> None:
    if not (call.q.isfinite().all() and call.k.isfinite().all()):
        raise Refusal(f"its Q or K is not finite in {call.q.dtype}")


def find_window(call: Call, tokens: int) -> int | None:
    """Gives the window for a text of `tokens`, and checks both ends of each of the call's queries' keys."""
    mask = call.mask
    if not isinstance(mask, Mask):
        raise Refusal(
            "it is not causal" if mask is None else "it makes its own mask, as sparse attention does"
        )
    queries = torch.arange(call.q.shape[2], device=mask.device)
    if mask.allows(queries[:-1], queries[1:]).any():
        raise Refusal("it is not causal")
    window = mask.local_size
    if window is not None and mask.is_chunked:
        if tokens > window:
            raise Refusal(f"it attends within chunks of {window:,} tokens, and the text has {tokens:,}")
        window = None
    oldest = torch.zeros_like(queries) if window is None else (queries - window + 1).clamp(min=0)
    keys = torch.stack([queries, oldest, (oldest - 1).clamp(min=0)])
    if not torch.equal(mask.allows(queries, keys), in_window(queries, keys, window)):
        raise Refusal("its mask is not a causal window")
    return window


def check_weights(layer: Layer, call: Call, threads: int | None) -> None:
    """Compares a few queries' weights with those of the model's own eager attention, in float32."""
    _check_finite(call)
    if (function := call.own_function()) is None or not isinstance(call.mask, Mask):
        raise Refusal("it has no eager_attention_forward to check the weights against")
    tokens, device = len(layer.q), call.q.device
    keys = torch.arange(tokens, device=device)
    queries = torch.linspace(0, tokens - 1, _CHECKED_QUERIES, dtype=torch.float64).long().unique().to(device)
    mask = torch.where(call.mask.allows(queries[:, None], keys), 0.0, -math.inf).to(device, torch.float32)
    with torch.autocast(device.type, enabled=False):
        operands = call.q[:, :, queries].float(), call.k.float(), call.v.float(), mask[None, None]
        their_output, theirs = function(call.module, *operands, **call.options)

        q, k = (x.to(device) for x in layer.rope.apply(layer.q, layer.k, threads=threads))
        q, k = q[queries].transpose(0, 1)[None], call.for_each_query_head(k.transpose(0, 1)[None])
        scores = layer.scale * q @ k.mT
        ours = scores.masked_fill(~in_window(queries[:, None], keys, layer.window), -math.inf).softmax(-1)
        our_output = (ours @ call.for_each_query_head(operands[2])).transpose(1, 2)

    # A score is rounded in proportion to the lengths of its q and k, and a weight moves by as much.
    allowed = 1e-5 + 2e-6 * abs(layer.scale) * float(q.norm(dim=-1).max() * k.norm(dim=-1).max())
    if theirs is None or theirs.shape != ours.shape or their_output.shape != our_output.shape:
        raise Refusal("its attention does not give one weight for each head, query and key")
    if not (difference := float((ours - theirs).abs().max())) <= allowed:
        raise Refusal(f"its own weights differ by {difference:.2g} from a softmax of the scaled products")
    if not (our_output - their_output).abs().max() <= 2 * allowed * operands[2].abs().max():
        raise Refusal("its output is not the weighted mean of its values")
