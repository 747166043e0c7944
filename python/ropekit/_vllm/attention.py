"""vLLM's side of a fused layer.

The step is an op that finds its cache and its slots in vLLM's forward context, as vLLM's own cache update
does. So a compiled graph holds no cache, and attention comes after the store because it takes the step's Q.
"""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor
from vllm import envs
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.attention.attention import get_attention_context
from vllm.platforms import current_platform
from vllm.utils.torch_utils import (
    LayerNameType,
    _encode_layer_name,
    _resolve_layer_name,
    direct_register_custom_op,
)

from ropekit._arguments import PagedCache
from ropekit._engines.forward import Heads
from ropekit._engines.step import Operands, Step
from ropekit._vllm import back_ends

LAYER_TYPES = (Attention, MLAAttention)


def attention_of(config: Any, layer: Any) -> "PagedAttention":
    parallel = config.parallel_config
    if not (current_platform.is_cuda() or current_platform.is_cpu()):
        raise ValueError("ropekit runs on NVIDIA GPUs and on CPUs")
    if max(parallel.decode_context_parallel_size, parallel.prefill_context_parallel_size) > 1:
        raise ValueError("context parallelism shares out K and V before it stores them")
    if envs.VLLM_BATCH_INVARIANT:
        raise ValueError("batch invariance is promised only of vLLM's own kernels")
    if config.compilation_config.pass_config.fuse_attn_quant:
        raise ValueError("fuse_attn_quant looks for vLLM's own call of attention")
    if type(layer).forward not in (Attention.forward, MLAAttention.forward):
        raise ValueError(f"{type(layer).__name__} has a forward of its own")
    back_ends.check_supported(layer)
    return LatentAttention(layer) if isinstance(layer, MLAAttention) else PagedAttention(layer)


class PagedAttention:
    """Serves vLLM's `Attention`. The methods are those of `ropekit._engines.forward.Attention`."""

    arguments: Mapping[str, object] = {}
    step: Step

    def __init__(self, layer: Any) -> None:
        if layer.attn_type != "decoder" or layer.attn_backend.forward_includes_kv_cache_update:
            raise ValueError("it has no cache to write before attention")
        self.layer = layer
        self.heads = layer.num_heads, layer.num_kv_heads, layer.num_kv_heads
        self.widths = layer.head_size, layer.head_size, layer.head_size_v

    def observe(self, query: Tensor, key: Tensor | None, value: Tensor | None) -> Heads:
        return query, key, value

    def trial_caches(self, k: Tensor, v: Tensor, slots: Tensor) -> tuple[PagedCache, PagedCache]:
        return back_ends.trial_caches(self.layer, k, v, slots)

    def adopt(self, step: Step) -> None:
        self.step = step
        vars(self.layer)["ropekit_attention"] = self

    def attend(self, operands: Operands, given: Mapping[str, Any]) -> Tensor:
        layer, tokens = self.layer, operands.q.shape[0]
        quantize = layer.query_quant is not None and layer.impl.supports_quant_query_input
        # A checkpoint may have a scale for each group of heads, and vLLM's own kernel then applies them.
        fused = quantize and layer._q_scale.numel() == 1
        name = _encode_layer_name(layer.layer_name)
        q = (torch.ops.vllm.ropekit_step if torch.compiler.is_compiling() else _step)(*operands, fused, name)
        if quantize and not fused:
            q = layer.query_quant(q.flatten(1), layer._q_scale)[0].view(q.shape)
        output = operands.q.new_empty(tokens, self.heads[0], self.widths[2])
        torch.ops.vllm.unified_attention_with_output(q, None, None, output, name)
        return output.flatten(1)


class LatentAttention(PagedAttention):
    """Serves `MLAAttention`. Its decode reads the cache alone, but its prefill also takes K and V."""

    def __init__(self, layer: Any) -> None:
        if getattr(layer, "hisparse_cache", None) is not None or not getattr(layer, "writes_kv_cache", True):
            raise ValueError("something else writes its cache")
        self.layer = layer
        self.heads = layer.num_heads, 1, 1
        self.widths = (
            layer.qk_nope_head_dim + layer.qk_rope_head_dim,
            layer.qk_rope_head_dim,
            layer.kv_lora_rank,
        )

    def observe(  # type: ignore[override]  # These are the arguments of vLLM's layer.
        self, q: Tensor, latent: Tensor, k: Tensor, output_shape: object, q_dcp_replicated: None = None
    ) -> Heads:
        return q, k, latent

    def adopt(self, step: Step) -> None:
        super().adopt(step)
        if (norm := step.norms[2]) is not None:
            # The step normalises the latent only on its way to the cache, so a prefill does so for itself.
            prefill = self.layer.impl.forward_mha
            self.layer.impl.forward_mha = lambda q, latent, *rest, **named: prefill(
                q, norm(latent), *rest, **named
            )

    def attend(self, operands: Operands, given: Mapping[str, Any]) -> Tensor:
        name = _encode_layer_name(self.layer.layer_name)
        step = torch.ops.vllm.ropekit_latent_step if torch.compiler.is_compiling() else _step
        q, latent = step(*operands, False, name), cast(Tensor, operands.v)[:, 0]
        output = q.new_empty(q.shape[0], self.heads[0] * self.layer.v_head_dim)
        torch.ops.vllm.unified_mla_attention_with_output(q, latent, operands.k, output, name)
        return output


def _step(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    angles: list[Tensor],
    q_factor: Tensor | None,
    fp8_q: bool,
    layer_name: LayerNameType,
) -> Tensor:
    _, layer, kv_cache, slots = get_attention_context(_resolve_layer_name(layer_name))
    if kv_cache.numel() == 0:  # vLLM is measuring its memory, and will not attend.
        return _empty_q(q, k, v, angles, q_factor, fp8_q, layer_name).zero_()
    if slots is None or getattr(layer, "kv_sharing_target_layer_name", None) is not None:
        slots = q.new_empty(0, dtype=torch.int64)  # vLLM would store nothing, and still attend.
    elif len(slots) > len(q):
        slots = slots[: len(q)]  # vLLM's own store accepts padding beyond the last token.
    attention: PagedAttention = layer.ropekit_attention
    return attention.step.run(
        Operands(q, k, v, angles, q_factor),
        back_ends.cache_of(layer, kv_cache),
        slots,
        write_k=isinstance(attention, LatentAttention),
        q_dtype=torch.float8_e4m3fn if fp8_q else None,
        q_scale=layer._q_scale if fp8_q else None,
    )


def _empty_q(q: Tensor, k: Any, v: Any, angles: Any, q_factor: Any, fp8_q: bool, layer_name: Any) -> Tensor:
    return q.new_empty(q.shape, dtype=torch.float8_e4m3fn if fp8_q else q.dtype)


# The first writes none of its arguments, so a compiler has no reason to copy one.
direct_register_custom_op("ropekit_step", _step, fake_impl=_empty_q)
direct_register_custom_op("ropekit_latent_step", _step, mutates_args=["k"], fake_impl=_empty_q)
