"""The hooks through which a vLLM attention back end rotates and fills its KV cache in one kernel.

vLLM's compiler calls them, with a rotary layer's table. Their names and arguments are vLLM's.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ropekit._arguments import PagedCache, RmsNorm
from ropekit._vllm.angles import build_rope
from ropekit.vllm import CACHE_DTYPES, paged_cache

# These keep a cache as [blocks, heads, block_size, K then V]. A subclass may not, so names must match.
BACK_ENDS = ("FlashAttentionImpl", "FlashInferImpl", "TritonAttentionImpl")

_table_rope = functools.lru_cache(maxsize=64)(build_rope)


def is_supported(impl: Any) -> bool:
    """Says whether ropekit can write the cache of this back end."""
    if type(impl).__name__ not in BACK_ENDS or impl.kv_cache_dtype not in CACHE_DTYPES:
        return False
    if impl.kv_cache_dtype.endswith("per_token_head") and type(impl).__name__ != "TritonAttentionImpl":
        return False  # The layout of those scales is Triton's own.
    narrow = CACHE_DTYPES[impl.kv_cache_dtype]
    return (
        getattr(impl, "attn_type", "decoder") == "decoder"
        and impl.kv_sharing_target_layer_name is None
        and narrow
        in (None, torch.int8, getattr(impl, "fp8_dtype", narrow))  # Triton's FP8 is the platform's.
    )


def do_rope_and_kv_cache_update(
    impl: Any,
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    positions: Tensor,
    cos_sin_cache: Tensor,
    is_neox: bool,
    kv_cache: Tensor,
    layer_slot_mapping: Tensor,
    query_out: Tensor | None = None,
    key_out: Tensor | None = None,
) -> None:
    """Rotates Q and K, in place or into the outputs given, and stores K and V."""
    k = key if key_out is None else key_out.copy_(key)
    rope = _table_rope(impl.head_size, cos_sin_cache.shape[1], is_neox)
    cache = _cache(impl, layer, kv_cache)
    rope.apply_and_cache_(
        query,
        k,
        value,
        positions,
        cache=cache,
        slots=layer_slot_mapping,
        table=cos_sin_cache,
        q_out=query_out,
    )


def do_qk_norm_rope_kvcache_update(
    impl: Any,
    layer: Any,
    qkv: Tensor,
    q_out: Tensor,
    k_out: Tensor,
    positions: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    rms_norm_eps: float,
    cos_sin_cache: Tensor,
    is_neox: bool,
    kv_cache: Tensor,
    layer_slot_mapping: Tensor,
    q_out_fp8: Tensor | None = None,
    q_scale: Tensor | None = None,
) -> None:
    """Normalises and rotates the Q and K of `qkv` into the outputs, and stores K and V."""
    q, k, v = _split(impl, qkv)
    if q_out_fp8 is not None and q_scale is None:
        raise ValueError("q_out_fp8 is given without q_scale")
    rope = _table_rope(impl.head_size, cos_sin_cache.shape[1], is_neox)
    q_norm, k_norm = RmsNorm(q_weight, rms_norm_eps), RmsNorm(k_weight, rms_norm_eps)
    rope.apply_and_cache_(
        q,
        k_out.view(k.shape).copy_(k),
        v,
        positions,
        cache=_cache(impl, layer, kv_cache),
        slots=layer_slot_mapping,
        table=cos_sin_cache,
        q_norm=q_norm,
        k_norm=k_norm,
        q_out=q_out.view(q.shape),
    )
    if q_out_fp8 is not None:  # vLLM wants Q in both formats, and a call has one output for it.
        out = (q_out_fp8.view(q.shape), None)
        rope.apply(q, None, positions, table=cos_sin_cache, q_norm=q_norm, out=out, out_scale=(q_scale, None))


def do_qk_norm_mrope_kvcache_update(
    impl: Any,
    layer: Any,
    qkv: Tensor,
    q_out: Tensor,
    positions: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    rms_norm_eps: float,
    cos_sin_cache: Tensor,
    is_neox: bool,
    mrope_section: tuple[int, int, int],
    is_interleaved: bool,
    rotary_dim: int,
    kv_cache: Tensor,
    layer_slot_mapping: Tensor,
) -> None:
    """The same for M-RoPE, whose K goes only to the cache."""
    q, k, v = _split(impl, qkv)
    rope = _table_rope(impl.head_size, rotary_dim, is_neox, tuple(mrope_section), is_interleaved)
    q_norm, k_norm = RmsNorm(q_weight, rms_norm_eps), RmsNorm(k_weight, rms_norm_eps)
    rope.apply_and_cache_(
        q,
        k.clone(),
        v,
        positions,
        cache=_cache(impl, layer, kv_cache),
        slots=layer_slot_mapping,
        table=cos_sin_cache,
        q_norm=q_norm,
        k_norm=k_norm,
        q_out=q_out.view(q.shape),
    )


def _split(impl: Any, qkv: Tensor) -> tuple[Tensor, ...]:
    heads = [impl.num_heads, impl.num_kv_heads, impl.num_kv_heads]
    return torch.split(qkv.unflatten(-1, (sum(heads), impl.head_size)), heads, dim=-2)


def _cache(impl: Any, layer: Any, kv_cache: Tensor) -> PagedCache:
    key_cache, value_cache = kv_cache.transpose(1, 2).chunk(2, dim=-1)
    return paged_cache(key_cache, value_cache, impl.kv_cache_dtype, layer._k_scale, layer._v_scale)


# Each of vLLM's hooks, after the method with which it asks whether a back end has that hook.
HOOKS: dict[str, Callable[..., None]] = {
    "fused_rope_kvcache_supported": do_rope_and_kv_cache_update,
    "fused_qk_norm_rope_kvcache_supported": do_qk_norm_rope_kvcache_update,
    "fused_qk_norm_mrope_kvcache_supported": do_qk_norm_mrope_kvcache_update,
}
