"""A rotation in torch's standard operators, for a program that must run without ropekit.

It takes the arguments of an op, which the library has accepted. Like the kernels, it finds each angle in
integers, so it keeps their error bound, though not their bits.
"""

import math
from fractions import Fraction

import torch
from torch import Tensor

from ropekit import _core
from ropekit._operations import Arguments
from ropekit._torch.compiler_internals import constant

# A phase counts turns in units of 2^-62. It is worked out in two halves, so that no product overflows int64.
_HALF = 2**31
_TURN = _HALF**2
_TWO_PI = Fraction(math.tau) - Fraction(math.sin(math.tau))  # The sine is what rounding took from `tau`.


def rotate(rope: _core.Rope, arguments: Arguments) -> dict[str, Tensor]:
    """Gives whichever of "q" and "k" are present, normalised and rotated, and not yet rounded."""
    operands = {name: x for name in ("q", "k") if (x := arguments[name]) is not None}
    first = next(iter(operands.values()))
    dtype = torch.promote_types(first.dtype, torch.float32)
    cos, sin = _cos_sin(rope, arguments, first, dtype)
    results = {}
    for name, x in operands.items():
        heads = (x.unflatten(-1, (-1, rope.head_dim)) if x.ndim == 2 else x).to(dtype)
        if not arguments[f"{name}_after_rotation"]:
            heads = _normalise(heads, name, arguments)
        heads = _turn(rope, heads, cos, -sin if arguments["inverse"] else sin)
        if arguments[f"{name}_after_rotation"]:
            heads = _normalise(heads, name, arguments)
        if (scale := arguments.get(f"{name}_out_scale")) is not None:
            heads = heads / scale.reshape(-1, 1)
        results[name] = heads.flatten(-2) if x.ndim == 2 else heads
    return results


def permute(rope: _core.Rope, x: Tensor, to_interleaved: bool, axis: int) -> Tensor:
    start, end = rope.rotary_offset, rope.rotary_offset + rope.rotary_dim
    channels = torch.arange(x.shape[axis], device=x.device).view(-1, rope.head_dim)
    moved = (
        channels[:, start:end].unflatten(1, (2, -1) if to_interleaved else (-1, 2)).transpose(1, 2).flatten(1)
    )
    return x.index_select(axis, torch.cat([channels[:, :start], moved, channels[:, end:]], 1).flatten())


def _normalise(x: Tensor, name: str, arguments: Arguments) -> Tensor:
    eps, weight, bias = (arguments[f"{name}_{field}"] for field in ("eps", "weight", "bias"))
    if eps is None:
        return x
    axes = (-2, -1) if arguments[f"{name}_across_heads"] else (-1,)
    if arguments[f"{name}_layer_norm"]:
        x = x - x[..., :1]  # A large mean would otherwise round away the differences from it.
        x = x - x.mean(axes, keepdim=True)
    x = x / ((x * x).mean(axes, keepdim=True) + constant([eps], x.dtype, x.device)).sqrt()
    if weight is not None:
        gain = weight.to(x.dtype).reshape(-1, x.shape[-1])
        x = x * (1 + gain if arguments[f"{name}_one_plus_weight"] else gain)
    return x if bias is None else x + bias.to(x.dtype)


def _turn(rope: _core.Rope, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    start, end = rope.rotary_offset, rope.rotary_offset + rope.rotary_dim
    interleaved, part = rope.pairing == _core.Pairing.interleaved, heads[..., start:end]
    x, y = (part[..., ::2], part[..., 1::2]) if interleaved else part.chunk(2, -1)
    turned = torch.stack([x * cos - y * sin, x * sin + y * cos], -1 if interleaved else -2).flatten(-2)
    return (
        turned
        if rope.rotary_dim == rope.head_dim
        else torch.cat([heads[..., :start], turned, heads[..., end:]], -1)
    )


def _cos_sin(rope: _core.Rope, arguments: Arguments, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Gives `[..., seq, 1 or heads, pairs]`. An operator cannot refuse, so a bad position gives NaN."""
    whole, fraction = _positions(rope, arguments, x)
    tables = (arguments["cos"], arguments["sin"])
    if arguments["table"] is not None:
        tables = arguments["table"].chunk(2, -1)
    if tables[0] is None:
        is_bad = whole >= rope.valid_lengths[1]
        if fraction is not None:
            is_bad = is_bad | fraction.isnan()
        angles = _angles(rope, whole, fraction, dtype)
        factor = constant([rope.attention_factor], dtype, x.device)
        cos, sin = angles.cos() * factor, angles.sin() * factor
    else:
        rows = whole.clamp(0, tables[0].shape[0] - 1)
        is_bad = rows != whole
        cos, sin = (_look_up(table, rows).to(dtype) for table in tables)
    return cos.masked_fill(is_bad, math.nan), sin


def _positions(rope: _core.Rope, arguments: Arguments, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """Gives each position's whole part, and its fraction if it may have one: `[..., seq, 1, 1 or pairs]`."""
    flat, ids = x.ndim < 4, arguments["positions"]
    if ids is None:
        ids = _counted_positions(x, arguments["cu_seqlens"], arguments["offsets"])[..., None]
    elif ids.ndim == (2 if flat else 3) and rope.axes > 1:
        rows = ids.expand(rope.axes, *ids.shape[1:])
        ids = rows.movedim(0, ids.ndim - 1).index_select(-1, constant(rope.pair_axis, torch.int64, x.device))
    else:
        ids = (ids[0] if ids.ndim == (2 if flat else 3) else ids)[..., None]
    ids = ids[..., None, :]
    if not ids.is_floating_point():
        return ids.long() + arguments["start"], None
    return ids.floor().long() + arguments["start"], ids.double() - ids.floor().double()


def _counted_positions(x: Tensor, cu_seqlens: Tensor | None, offsets: Tensor | None) -> Tensor:
    index = torch.arange(x.shape[0 if x.ndim < 4 else 1], device=x.device)
    if cu_seqlens is not None:
        sequence = (index[:, None] >= cu_seqlens[1:]).long().sum(1)
        index = index - cu_seqlens[sequence]
        return index if offsets is None else index + offsets[sequence]
    return index if offsets is None else index + (offsets if x.ndim < 4 else offsets[:, None])


def _angles(rope: _core.Rope, whole: Tensor, fraction: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Gives radians within half a turn of zero."""
    steps = [round(Fraction(frequency) / _TWO_PI * _TURN) for frequency in rope.inv_freq]
    halves = zip(*(divmod(step % _TURN, _HALF) for step in steps), strict=True)
    high, low = (constant(half, torch.int64, whole.device) for half in halves)
    phase = (whole * high % _HALF * _HALF + whole * low) % _TURN
    if fraction is not None:  # A frequency's whole turns then matter too.
        whole_turns = constant([step // _TURN for step in steps], torch.int64, whole.device)
        turns = fraction * (whole_turns.double() + (high * _HALF + low).double() / _TURN)
        phase = phase + ((turns - turns.round()) * _TURN).long()
    centred = (phase + _TURN // 2) % _TURN - _TURN // 2
    return centred.to(dtype) * constant([math.tau / _TURN], dtype, whole.device)


def _look_up(table: Tensor, rows: Tensor) -> Tensor:
    table = table[:, None] if table.ndim == 2 else table
    if rows.shape[-1] == 1:
        return table[rows[..., 0, 0]]
    heads, pairs = (torch.arange(size, device=table.device) for size in table.shape[1:])
    return table[rows, heads[:, None], pairs]
