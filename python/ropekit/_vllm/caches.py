"""vLLM's cache tensors as a PagedCache. This needs torch, and not vLLM."""

import sys

import torch
from torch import Tensor

from ropekit._arguments import PagedCache
from ropekit._scalars import choice, int32, optional

# The values of vLLM's `kv_cache_dtype` whose K and V are views, and the 8-bit format of each that has one.
CACHE_DTYPES = {
    "auto": None,
    "float16": None,
    "bfloat16": None,
    "fp8": torch.float8_e4m3fn,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "fp8_per_token_head": torch.float8_e4m3fn,
    "int8_per_token_head": torch.int8,
}
_SCALE_BYTES = 4  # In a per-token-head cache, a float32 scale follows each head.
# These fill whole pages. vLLM gives an indexer's cache no such name, so that one is ropekit's.
_PAGE_DTYPES = ("fp8_ds_mla", "indexer_fp8", "nvfp4")
# vLLM has one name for three of DeepSeek's formats, and tells them apart by the bytes of a token.
_FORMATS = {"fp8_ds_mla": {656: "ds_mla", 584: "ds_v4", 528: "ds_v41"}, "indexer_fp8": {132: "indexer_fp8"}}
# On GPUs of these major compute capabilities, vLLM keeps NVFP4's V scales in order.
_LINEAR_NVFP4 = (8, 9, 12)


def paged_cache(
    key_cache: Tensor,
    value_cache: Tensor | None,
    kv_cache_dtype: str = "auto",
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    *,
    capability: int | None = None,
) -> PagedCache:
    """A PagedCache over vLLM's own tensors, which hold FP8 as uint8. Nothing is copied.

    Args:
        key_cache: `[blocks, block_size, heads, head_size]`, with any strides. In the per-token-head types
            the last size is `head_size + 4`, and those bytes hold the head's scale. For "fp8_ds_mla",
            "indexer_fp8" and "nvfp4" it is the layer's whole cache, `[blocks, heads, block_size, bytes]`,
            which may leave out an axis of one head.
        value_cache: The same for V, or None. A whole cache takes None.
        kv_cache_dtype: vLLM's name for the format of the bytes, such as "fp8" or "int8_per_token_head".
        k_scale: The layer's scale. As in vLLM, only NVFP4 and an FP8 cache without scales of its own read it.
        v_scale: The same for V.
        capability: The major compute capability of the GPU that reads the cache, on which vLLM's NVFP4 and
            indexer's bytes depend. By default it is that of the cache's GPU. A CPU's cache gets the
            formats that `PagedCache.from_pages` has under the same names.
    """
    if choice("kv_cache_dtype", kv_cache_dtype, (*CACHE_DTYPES, *_PAGE_DTYPES)) in _PAGE_DTYPES:
        if value_cache is not None:
            raise ValueError(
                f"value_cache is given, but kv_cache_dtype is {kv_cache_dtype!r}; give the layer's whole "
                "cache as key_cache, and None"
            )
        if capability is None and key_cache.is_cuda:
            capability = torch.cuda.get_device_capability(key_cache.device)[0]
        major = optional("capability", capability, int32, 0)
        pages, heads_last = _pages_of(key_cache, kv_cache_dtype)
        if kv_cache_dtype == "nvfp4":
            return _nvfp4_cache(pages, key_cache.shape, heads_last, major, k_scale, v_scale)
        return _deepseek_cache(pages, key_cache.shape, kv_cache_dtype, major)

    narrow = CACHE_DTYPES[kv_cache_dtype]

    def typed(name: str, cache: Tensor) -> Tensor:
        if not (cache.element_size() > 1 if narrow is None else cache.dtype in (torch.uint8, narrow)):
            raise TypeError(f"{name} has dtype {cache.dtype}, but kv_cache_dtype is {kv_cache_dtype!r}")
        return cache if narrow is None else cache.view(narrow)

    keys, values = (
        typed("key_cache", key_cache),
        None if value_cache is None else typed("value_cache", value_cache),
    )
    if narrow is None:
        return PagedCache(keys, values)
    if kv_cache_dtype.endswith("per_token_head"):
        keys, k_scales = _rows_and_scales("key_cache", keys)
        values, v_scales = (None, None) if values is None else _rows_and_scales("value_cache", values)
        return PagedCache(keys, values, k_token_scales=k_scales, v_token_scales=v_scales)
    return PagedCache(keys, values, k_scale, None if values is None else v_scale)


def _rows_and_scales(name: str, cache: Tensor) -> tuple[Tensor, Tensor]:
    if cache.shape[-1] <= _SCALE_BYTES or cache.shape[-1] % _SCALE_BYTES:
        raise ValueError(
            f"{name} has rows of {cache.shape[-1]} bytes, but each must be a head and then an aligned float32"
        )
    return cache[..., :-_SCALE_BYTES], cache[..., -_SCALE_BYTES:].view(torch.float32).squeeze(-1)


def _pages_of(cache: Tensor, kv_cache_dtype: str) -> tuple[Tensor, bool]:
    """Gives a layer's cache as `[blocks, bytes]`, and whether its heads follow its rows in memory."""
    if cache.dtype != torch.uint8:
        raise TypeError(f"key_cache has dtype {cache.dtype}, but kv_cache_dtype is {kv_cache_dtype!r}")
    if cache.dim() not in (3, 4):
        raise ValueError(f"key_cache has {cache.dim()} axes, but must be [blocks, heads, block_size, bytes]")
    for heads_last, stored in enumerate((cache, cache.transpose(1, -2))):
        if stored[:1].is_contiguous():
            return stored.flatten(1), bool(heads_last)
    raise ValueError(
        f"key_cache has strides {cache.stride()}, but kv_cache_dtype is {kv_cache_dtype!r}, which needs each "
        "page in one piece"
    )


def _nvfp4_cache(
    pages: Tensor,
    shape: torch.Size,
    heads_last: bool,
    major: int,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> PagedCache:
    if len(shape) != 4 or shape[1] % 2 or shape[3] % 9:
        raise ValueError(
            f"key_cache has shape {list(shape)}, but kv_cache_dtype is 'nvfp4', which needs "
            "[blocks, 2 * heads, block_size, head_size * 9 / 16]"
        )
    if major in _LINEAR_NVFP4:
        name = "nvfp4_linear_nhd" if heads_last else "nvfp4_linear"
    elif heads_last:
        raise ValueError(
            f"key_cache has its heads after its rows, which vLLM reads as NVFP4 only if the capability is "
            f"one of {_LINEAR_NVFP4}; give that, or a cache in HND order"
        )
    else:
        name = "nvfp4"
    return PagedCache.from_pages(pages, name, shape[2], shape[1] // 2, shape[3] // 9 * 16, k_scale, v_scale)


def _deepseek_cache(pages: Tensor, shape: torch.Size, kv_cache_dtype: str, major: int) -> PagedCache:
    formats = _FORMATS[kv_cache_dtype]
    if shape[-1] not in formats or (len(shape) == 4 and shape[1] != 1):
        raise ValueError(
            f"key_cache has shape {list(shape)}, but kv_cache_dtype is {kv_cache_dtype!r}, which needs "
            f"[blocks, 1, block_size, {' or '.join(map(str, formats))}]"
        )
    name = formats[shape[-1]]
    if name == "indexer_fp8" and major == 10:
        raise ValueError(
            "at capability 10 vLLM stores an indexer's scale as exponent bytes, which ropekit does not"
        )
    if name == "ds_v41" and getattr(sys.modules.get("vllm"), "__version_tuple__", (0, 35)) < (0, 35):
        raise ValueError(
            "before vLLM 0.35, DeepSeek V4.1's scales may lie elsewhere in a page; use a later vLLM"
        )
    # vLLM's attention reads MLA's rotary slice as bfloat16.
    return PagedCache.from_pages(pages, name, shape[-2], dtype=torch.bfloat16 if name == "ds_mla" else None)
