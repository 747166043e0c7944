"""vLLM's rotation op and cache formats, on ropekit's kernels. None of this needs vLLM itself.

`rotary_embedding` is also `torch.ops.ropekit.rotary_embedding`. The plug-in is in `ropekit._vllm`.
"""

import functools

import torch
from torch import Tensor

from ropekit import _core
from ropekit._model import Pairing
from ropekit._operations import Arguments, Parameter
from ropekit._rope import Rope
from ropekit._torch.ops import define_in_place
from ropekit._torch.schema import Schema
from ropekit._vllm.caches import CACHE_DTYPES, paged_cache

__all__ = ["CACHE_DTYPES", "paged_cache", "rotary_embedding"]


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
    rope_dim_offset: int = 0,
    inverse: bool = False,
) -> None:
    """Rotates `query` and `key` in place by the rows of the engine's own table.

    Args:
        positions: `[tokens]` or `[batch, seq]`, int64 or int32.
        query: The axes of `positions`, then `[heads * head_size]` or `[heads, head_size]`.
        key: The same with its own number of heads, or None.
        head_size: The channels of a head. Of those, `cos_sin_cache.shape[1]` rotate.
        cos_sin_cache: A row of cosines and then sines for each position.
        is_neox: True for the split-half pairing, and False for the interleaved one.
        rope_dim_offset: The first channel that rotates.
        inverse: Rotate backwards, by negating the table's sines.

    A position outside the table raises ValueError on the CPU. On a GPU the kernel traps.
    """
    torch.ops.ropekit.rotary_embedding.default(
        positions, query, key, head_size, cos_sin_cache, is_neox, rope_dim_offset, inverse
    )


@functools.lru_cache(maxsize=64)
def _table_rope(head_size: int, rotary_dim: int, offset: int, is_neox: bool) -> _core.Rope:
    """A table replaces the Rope's angles, so only its sizes and pairing matter."""
    pairing: Pairing = "split_half" if is_neox else "interleaved"
    return Rope(head_size, pairing=pairing, rotary_dim=rotary_dim, rotary_offset=offset)._native


def _split_heads(name: str, x: Tensor, head_size: int) -> Tensor:
    if x.dim() != 3:
        return x
    if x.shape[2] % head_size:
        raise ValueError(
            f"{name} has {x.shape[2]} channels, which is not a multiple of head_size {head_size}"
        )
    return torch.unflatten(x, 2, (x.shape[2] // head_size, head_size))


def _rotary_embedding(arguments: Arguments) -> None:
    positions, query, key, head_size, table, is_neox, offset, inverse = (
        _SCHEMA.defaults | arguments
    ).values()
    if table.dim() != 2:
        raise ValueError(f"cos_sin_cache has {table.dim()} axes, but must be [positions, rotary_dim]")
    rope = _table_rope(head_size, table.shape[1], offset, is_neox)
    if positions.dim() == 2:
        # Three axes then mean [batch, seq, channels], which ropekit would read as [tokens, heads, head_dim].
        query = _split_heads("query", query, head_size)
        key = None if key is None else _split_heads("key", key, head_size)
    _core.operations["rotate_"].call(
        rope, {"q": query, "k": key, "positions": positions, "table": table, "inverse": inverse}
    )


# These are the arguments of vLLM's own op, in its order.
_PARAMETERS = (
    Parameter("positions", "Tensor"),
    Parameter("query", "Tensor", "written"),
    Parameter("key", "Tensor?", "written"),
    Parameter("head_size", "int"),
    Parameter("cos_sin_cache", "Tensor"),
    Parameter("is_neox", "bool"),
    Parameter("rope_dim_offset", "int", has_default=True),
    Parameter("inverse", "bool", has_default=True),
)
_SCHEMA = Schema("rotary_embedding", _PARAMETERS)
define_in_place(_SCHEMA, _rotary_embedding)
