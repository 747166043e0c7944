"""SGLang's side of a fused layer. The step stores K and V, and attention is told not to."""

import copy
import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt.layers.cp.utils import get_cp_strategy
from sglang.srt.layers.dp_attention import is_dp_attention_enabled
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.memory_pool import KVWriteLoc, MHATokenToKVPool
from sglang.srt.model_executor.forward_batch_info import ForwardMode
from sglang.srt.model_executor.forward_context import get_kv_layers
from sglang.srt.runtime_context import get_exec, get_parallel
from torch import Tensor

from ropekit._arguments import PagedCache
from ropekit._engines.forward import TRIAL_BLOCK_SIZE, Heads
from ropekit._engines.model import serve
from ropekit._engines.step import Operands, Step

# The back ends that leave the store to the pool, and whether each passes it a checkpoint's FP8 scales.
_BACK_ENDS = {
    "FlashAttentionBackend": True,
    "FlashInferAttnBackend": True,
    "TRTLLMHAAttnBackend": True,
    "TritonAttnBackend": True,
    "TorchNativeAttnBackend": False,
}


def serve_model(runner: Any, mode: str) -> str:
    like = torch.empty(0, dtype=runner.dtype, device=runner.device)
    return serve(runner.model, mode, (RadixAttention,), functools.partial(PooledAttention, runner), like)


class PooledAttention:
    """Serves a `RadixAttention`. The methods are those of `ropekit._engines.forward.Attention`."""

    arguments: Mapping[str, object] = {"forward_batch": SimpleNamespace(forward_mode=ForwardMode.DECODE)}
    step: Step

    def __init__(self, runner: Any, layer: Any) -> None:
        pool, back_end = runner.token_to_kv_pool, type(runner.attn_backend).__name__
        if back_end not in _BACK_ENDS:
            raise ValueError(f"ropekit does not know the back end {back_end}")
        if (
            type(pool) is not MHATokenToKVPool
            or pool.is_quantized_kv_cache
            or pool.requires_physical_write_loc
        ):
            raise ValueError(f"the plug-in does not write this {type(pool).__name__}")
        if back_end == "TRTLLMHAAttnBackend" and pool.dtype.itemsize == 1:
            raise ValueError("its back end has a fused store for FP8 of its own")
        if get_parallel().dcp_enabled or get_cp_strategy() is not None or is_dp_attention_enabled():
            raise ValueError("its tokens are shared out among ranks")
        if runner.is_draft_worker:
            raise ValueError("a draft model changes its back end, and may share another's cache")
        deterministic = get_exec().deterministic
        if deterministic.enable_deterministic_inference or deterministic.rl_on_policy_target is not None:
            raise ValueError("deterministic inference is promised only of SGLang's own kernels")
        if runner.device == "cpu" and runner.server_args.enable_torch_compile:
            raise ValueError("compiled batches are padded with one slot, which ropekit refuses on a CPU")
        if layer.is_cross_attention or layer.attn_type != AttentionType.DECODER:
            raise ValueError("it has no cache to write before attention")
        self.layer, self.pool = layer, pool
        self.heads = layer.tp_q_head_num, layer.tp_k_head_num, layer.tp_v_head_num
        self.widths = layer.qk_head_dim, layer.qk_head_dim, layer.v_head_dim
        self.scaled = _BACK_ENDS[back_end] and pool.dtype.itemsize == 1
        # Without a checkpoint's scales, an FP8 cache holds the values themselves.
        one = torch.ones(1, dtype=torch.float32, device=runner.device)
        self.no_scale = one if pool.dtype.itemsize == 1 else None
        self.extras: dict[str, Tensor] = {}

    def observe(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        forward_batch: object,
        save_kv_cache: bool = True,
        positions: Tensor | None = None,
        sinks: Tensor | None = None,
    ) -> Heads:
        if k is None or not save_kv_cache or self.layer.rope_output_dtype not in (None, q.dtype):
            raise ValueError("it stores or converts K by itself")
        self.extras = {} if sinks is None else {"sinks": sinks}
        if positions is not None:  # Some models leave the rotation to the layer.
            q, k = self.layer.rotary_emb(positions, q, k)
        return q, k, v

    def trial_caches(self, k: Tensor, v: Tensor, slots: Tensor) -> tuple[PagedCache, PagedCache]:
        empty, filled = copy.copy(self.pool), copy.copy(self.pool)
        index = self.layer.layer_id - self.pool.start_layer
        for pool in (empty, filled):
            pool.k_buffer, pool.v_buffer = (
                {index: buffers[index].new_zeros(2 * TRIAL_BLOCK_SIZE, *buffers[index].shape[1:])}
                for buffers in (pool.k_buffer, pool.v_buffer)
            )
        filled.set_kv_buffer(self.layer, KVWriteLoc(slots), k.clone(), v.clone(), *self._scales())
        first, second = (self._cache(*pool.get_kv_buffer(self.layer.layer_id)) for pool in (empty, filled))
        return first, second

    def adopt(self, step: Step) -> None:
        if step.norms[2] is not None:
            raise ValueError("a prefill reads its normalised V, which the step writes to the cache alone")
        self.step = step

    def attend(self, operands: Operands, given: Mapping[str, Any]) -> Tensor:
        batch = given["forward_batch"]
        cache = self._cache(*get_kv_layers().read(self.layer.layer_id).kv())
        # A prefill reads K as well as the cache.
        q = self.step.run(operands, cache, batch.out_cache_loc, write_k=True).flatten(1)
        output: Tensor = self.layer(q, operands.k, operands.v, batch, save_kv_cache=False, **self.extras)
        return output

    def _scales(self) -> tuple[Tensor | None, Tensor | None]:
        return (self.layer.k_scale, self.layer.v_scale) if self.scaled else (None, None)

    def _cache(self, keys: Tensor, values: Tensor) -> PagedCache:
        """A buffer is `[slots, heads, channels]`, or `[pages, heads, page_size, channels]`."""
        keys, values = (x[:, None] if x.dim() == 3 else x.transpose(1, 2) for x in (keys, values))
        k_scale, v_scale = (self.no_scale if scale is None else scale for scale in self._scales())
        return PagedCache(keys, values, k_scale, v_scale)
