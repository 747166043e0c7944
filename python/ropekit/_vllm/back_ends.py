"""Where vLLM's attention back ends keep K and V."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ropekit._arguments import PagedCache
from ropekit._engines.forward import TRIAL_BLOCK_SIZE
from ropekit.vllm import paged_cache

# The values of `kv_cache_dtype` that these back ends keep as plain rows, and the dtype of the tensor.
_STORAGE_DTYPES = {
    "auto": None,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "int8_per_token_head": torch.int8,
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_per_token_head"), torch.uint8),
}


def _rows(layer: Any, kv_cache: Tensor) -> PagedCache:
    """A cache is `[blocks, heads, block_size, K then V]`, with its strides in any order."""
    keys, values = kv_cache.transpose(1, 2).chunk(2, dim=-1)
    return paged_cache(keys, values, layer.kv_cache_dtype, layer._k_scale, layer._v_scale)


def _transposed_keys(layer: Any, kv_cache: Tensor) -> PagedCache:
    """A block of one head holds all of K, as `[head_size, block_size]`, and then all of V."""
    blocks, heads, block_size, _ = kv_cache.shape
    keys, values = kv_cache.view(blocks, heads, 2, -1).unbind(2)
    keys = keys.view(blocks, heads, -1, block_size).permute(0, 3, 1, 2)
    values = values.view(blocks, heads, block_size, -1).transpose(1, 2)
    return paged_cache(keys, values, layer.kv_cache_dtype, layer._k_scale, layer._v_scale)


def _latent_rows(layer: Any, kv_cache: Tensor) -> PagedCache:
    """A cache is `[blocks, block_size, latent then rotary slice]`, under one scale."""
    values, keys = kv_cache[:, :, None].split([layer.kv_lora_rank, layer.qk_rope_head_dim], dim=-1)
    return paged_cache(keys, values, layer.kv_cache_dtype, layer._k_scale, layer._k_scale)


# Attention in these reads K and V from the cache alone, but for a latent prefill. A subclass may not.
_LAYOUTS: dict[str, Callable[[Any, Tensor], PagedCache]] = {
    "FlashAttentionImpl": _rows,
    "FlashInferImpl": _rows,
    "TritonAttentionImpl": _rows,
    "CPUAttentionBackendImpl": _transposed_keys,
    "FlashAttnMLAImpl": _latent_rows,
    "FlashInferMLAImpl": _latent_rows,
    "FlashMLAImpl": _latent_rows,
    "CutlassMLAImpl": _latent_rows,
    "TokenspeedMLAImpl": _latent_rows,
    "TritonMLAImpl": _latent_rows,
    "CPUMLAImpl": _latent_rows,
}


def check_supported(layer: Any) -> None:
    if (name := type(layer.impl).__name__) not in _LAYOUTS:
        raise ValueError(f"ropekit does not know the back end {name}")
    if layer.kv_cache_dtype not in _STORAGE_DTYPES:
        raise ValueError(f"the plug-in does not write a cache of {layer.kv_cache_dtype}")


def cache_of(layer: Any, kv_cache: Tensor) -> PagedCache:
    """Making the views takes longer than a small step, so the tensor keeps them for as long as it lives."""
    known, key = vars(kv_cache).setdefault("ropekit_views", {}), (id(layer._k_scale), id(layer._v_scale))
    if key not in known:
        if layer.kv_cache_dtype.endswith("per_token_head"):
            # vLLM 0.32 sets every scale to 1 when it first sees a cache, so that must precede our store.
            layer.impl._ensure_scale_caches(kv_cache)
        known[key] = _LAYOUTS[type(layer.impl).__name__](layer, kv_cache.detach())
    cache: PagedCache = known[key]
    return cache


def trial_caches(layer: Any, k: Tensor, v: Tensor, slots: Tensor) -> tuple[PagedCache, PagedCache]:
    """Gives two small caches like the layer's. Its back end has stored K and V in the second."""
    twin, impl = copy.copy(layer), copy.copy(layer.impl)  # A back end may remember the first cache it sees.
    layout, name = _LAYOUTS[type(impl).__name__], layer.kv_cache_dtype
    width = k.shape[2] + v.shape[2] + (8 if name.endswith("per_token_head") else 0)  # Two f32 scales.
    heads = () if layout is _latent_rows else (k.shape[1],)
    dtype = _STORAGE_DTYPES[name] or k.dtype
    empty, filled = (k.new_zeros(2, *heads, TRIAL_BLOCK_SIZE, width, dtype=dtype) for _ in range(2))
    if layout is _transposed_keys:  # vLLM sets this later. Some instruction sets pack the cache in pairs.
        from vllm.v1.attention.backends.cpu_attn import _get_attn_isa

        twin.isa = _get_attn_isa(k.dtype, TRIAL_BLOCK_SIZE, k.shape[2], name)
    if layout is _latent_rows:
        impl.do_kv_cache_update(v[:, 0], k, filled, slots, name, layer._k_scale)
    else:
        impl.do_kv_cache_update(twin, k, v, filled, slots)
    return layout(layer, empty), layout(layer, filled)
